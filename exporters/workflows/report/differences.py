"""What sets a file's prediction on one sample apart from the original's. Labels stay text, for the page to set."""

import numpy as np

from ...evaluation.predictions import Prediction
from ...inference.decoding.overlap import box_iou
from ...records.figures import format_limit, format_share
from .galleries import Contrast, Curves

Pair = tuple[int | None, int | None]  # an object's position among the original's, and among the file's
_MIN_SCORE, _SAME_OBJECT, _SAME_PLACE = 0.25, 0.5, 0.9
_MOST_LISTED, _CURVE_POINTS = 5, 200
_ABSENT = f"below {format_limit(_MIN_SCORE)}"


def of_classes(original: Prediction, own: Prediction, names: list[str]) -> tuple[str, list[Contrast]]:
    """Of a batch, it takes the first member whose class changed."""
    labels = [np.atleast_2d(side["pred_labels"]) for side in (original, own)]
    row = int(np.argmax(labels[0][:, 0] != labels[1][:, 0]))
    scores = [
        dict(zip(ranked[row].tolist(), np.atleast_2d(side["pred_scores"])[row].tolist(), strict=True))
        for ranked, side in zip(labels, (original, own), strict=True)
    ]
    before, after = (int(ranked[row, 0]) for ranked in labels)
    changes = {before: "was first", after: "now first"} if before != after else {}
    contrasts = [
        Contrast(
            _name(label, names),
            format_share(scores[0][label]) if label in scores[0] else "lower",
            format_share(scores[1][label]) if label in scores[1] else "lower",
            changes.get(label, ""),
        )
        for label in list(dict.fromkeys([before, after, *scores[0]]))[:3]
    ]
    if before == after:
        return f"Both say “{_name(before, names)}”.", contrasts
    return f"The original says “{_name(before, names)}”, and this file “{_name(after, names)}”.", contrasts


def of_pixels(original: np.ndarray, own: np.ndarray, names: list[str]) -> tuple[str, list[Contrast]]:
    """Lists each class's share of the picture, the one with the most changed pixels first."""
    changed = {int(n): float(((original == n) != (own == n)).mean()) for n in np.union1d(original, own)}
    contrasts = [
        Contrast(
            _name(label, names),
            format_share((original == label).mean()),
            format_share((own == label).mean()),
            f"{format_share(changed[label])} changed" * bool(changed[label]),
        )
        for label in sorted(changed, key=lambda label: -changed[label])[:_MOST_LISTED]
    ]
    return f"{format_share((original != own).mean())} of the pixels get another class; they are orange.", contrasts


def confident(prediction: Prediction) -> list[int]:
    return np.flatnonzero(prediction["pred_scores"] > _MIN_SCORE).tolist()


def pair_objects(original: Prediction, own: Prediction) -> list[Pair]:
    """Pairs each confident object with the closest of its class on the other side. Those left alone come first."""
    overlaps = _overlaps(original, own)
    pairs: list[Pair] = []
    free = set(confident(own))
    for ours in confident(original):
        theirs = max(free, key=lambda index: overlaps[ours, index], default=None)
        pairs.append((ours, theirs if theirs is not None and overlaps[ours, theirs] >= _SAME_OBJECT else None))
        free.discard(pairs[-1][1])
    pairs += [(None, theirs) for theirs in sorted(free)]
    return sorted(pairs, key=lambda pair: -1 if None in pair else overlaps[pair])


def of_objects(original: Prediction, own: Prediction, names: list[str]) -> tuple[str, list[Contrast]]:
    overlaps, contrasts = _overlaps(original, own), []
    for ours, theirs in pair_objects(original, own):
        label = own["pred_labels"][theirs] if ours is None else original["pred_labels"][ours]
        before, after = (
            _ABSENT if index is None else format_share(side["pred_scores"][index])
            for side, index in ((original, ours), (own, theirs))
        )
        change = "new" if ours is None else "lost" if theirs is None else ""
        change = change or "moved" * bool(overlaps[ours, theirs] < _SAME_PLACE)
        contrasts.append(Contrast(_name(int(label), names), before, after, change))
    changes = [contrast.change for contrast in contrasts]
    counts = [f"{changes.count(kind)} {kind}" for kind in ("lost", "new", "moved") if kind in changes]
    found = len(confident(original))
    summary = f"The original finds {found} object{'s' * (found != 1)} above a score of {format_limit(_MIN_SCORE)}. "
    summary += (
        f"In this file: {', '.join(counts)}."
        if counts
        else "This file differs only in details, or in objects with lower scores."
    )
    return summary, contrasts[:_MOST_LISTED]


def worst_output(original: Prediction, own: Prediction) -> str:
    def distortion(key: str) -> float:
        want, have = _flat(original[key], own[key])
        return float(np.square(want - have).sum() / (np.square(want).sum() or 1))

    return max(original, key=distortion)


def of_values(original: np.ndarray, own: np.ndarray, output: str) -> str:
    want, have = _flat(original, own)
    at = int(np.abs(want - have).argmax())
    return f"{output} differs most at value {at:,} of {want.size:,}: {want[at]:.4g} became {have[at]:.4g}."


def curves(original: np.ndarray, own: np.ndarray) -> Curves:
    """Of a long output, each stretch is shown by the value that differs most, so that thinning hides no error."""
    both = _flat(original, own)
    errors = np.abs(both[0] - both[1])
    stretches = np.array_split(np.arange(errors.size), min(errors.size, _CURVE_POINTS))
    chosen = [stretch[errors[stretch].argmax()] for stretch in stretches] * (2 if errors.size == 1 else 1)
    shown, across = both[:, chosen], np.linspace(5, 395, len(chosen))
    heights = 110 - 100 * (shown - shown.min()) / (np.ptp(shown) or 1)
    want, have = (" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, curve, strict=True)) for curve in heights)
    return Curves(want, have, round(float(across[errors[chosen].argmax()]), 1))


def _flat(original: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Returns both as the rows of one array. Zeros fill up an output whose size depends on the input."""
    both = np.zeros((2, max(original.size, own.size, 1)))
    both[0, : original.size], both[1, : own.size] = original.ravel(), own.ravel()
    return np.nan_to_num(both)


def _overlaps(original: Prediction, own: Prediction) -> np.ndarray:
    same_class = original["pred_labels"][:, None] == own["pred_labels"]
    return box_iou(original["pred_boxes"], own["pred_boxes"]) * same_class


def _name(label: int, names: list[str]) -> str:
    return names[label] if 0 <= label < len(names) else f"class {label}"
