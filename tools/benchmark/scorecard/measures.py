"""How closely a model follows its original. A measure takes each one's outputs, a list of them for every sample."""

import contextlib
import io
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

Arrays = list[np.ndarray]
Decoder = Callable[[Arrays], tuple[np.ndarray, np.ndarray]]  # to corners [N,4] and scores [N,classes]
_CONFIDENT, _FAINT, _CANDIDATES, _SAME_OBJECT, _FEWEST_OBJECTS = 0.3, 0.02, 400, 0.5, 30


@dataclass(frozen=True)
class Measure:
    unit: str
    of: Callable[[Sequence[Arrays], Sequence[Arrays]], float]
    # From one sample's inputs and outputs to what `of` compares.
    answer: Callable[[Arrays, Arrays], Arrays] = lambda inputs, outputs: outputs

    def after(self, decode: Callable[[Arrays], np.ndarray]) -> "Measure":
        """This measure, of what `decode` reads from the outputs."""
        return replace(self, answer=lambda inputs, outputs: [decode(outputs)])


def _agreement(unit: str, answer: Callable[[np.ndarray], Any]) -> Measure:
    """The percentage of answers, read from the first output, that are the original's."""

    def share(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        return 100 * float(np.mean([answer(a[0]) == answer(b[0]) for a, b in zip(expected, found, strict=True)]))

    return Measure(unit, share)


def _greedy_ctc(scores: np.ndarray) -> list[int]:
    return [symbol for symbol, _ in itertools.groupby(scores[0].argmax(-1).tolist()) if symbol]


def _signal_to_noise(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    signal = noise = 1e-30
    for (clean, *_), (noisy, *_) in zip(expected, found, strict=True):
        signal += np.sum(clean.astype(float) ** 2)
        noise += np.sum((clean.astype(float) - noisy) ** 2)
    return float(10 * np.log10(signal / noise))


def _mask_overlap(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """Of the pixels above a half, over the whole set, as the mean of the classes."""
    shared: Any = 0
    either: Any = 0
    for (one, *_), (other, *_) in zip(expected, found, strict=True):
        a, b = one.squeeze() > 0.5, other.squeeze() > 0.5
        shared, either = shared + (a & b).sum((-2, -1)), either + (a | b).sum((-2, -1))
    return 100 * float(np.mean(shared / np.maximum(either, 1)))


def _firsts(samples: Sequence[Arrays]) -> np.ndarray:
    return np.stack([outputs[0] for outputs in samples])


def _class_overlap(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """Of maps of class numbers, as the mean of the classes to which the original gives a hundredth of all pixels."""
    one, other = _firsts(expected), _firsts(found)
    common = np.flatnonzero(np.bincount(one.ravel()) >= one.size / 100)
    masks = ((one == label, other == label) for label in common)
    return 100 * float(np.mean([(a & b).sum() / (a | b).sum() for a, b in masks]))


def _centred_cosine(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """What all of the original's embeddings have in common is taken away first, for it tells no two inputs apart."""
    one, other = (_firsts(side).reshape(len(side), -1).astype(float) for side in (expected, found))
    one, other = one - one.mean(0), other - one.mean(0)
    lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
    return 100 * float(np.mean((one * other).sum(1) / np.maximum(lengths, 1e-30)))


def _f1(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    one, other = _firsts(expected), _firsts(found)
    return 200 * float((one & other).sum() / (one.sum() + other.sum()))


def _same_pitch(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """Of the frames that either calls voiced, those that both do, with pitches within 50 cents."""
    (pitch, confidence), (other_pitch, other_confidence) = (np.stack(side, 1) for side in (expected, found))
    voiced, other_voiced = confidence >= 0.5, other_confidence >= 0.5
    near = (other_pitch >= pitch / 2 ** (1 / 24)) & (other_pitch <= pitch * 2 ** (1 / 24))
    return 100 * float((voiced & other_voiced & near).sum() / (voiced | other_voiced).sum())


def _lines_found(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """The original's confident lines that are found, at half that confidence, with both ends within 3 cells.

    A line is a row of its score and the x and y of each end.
    """
    hits = []
    for (lines,), (others,) in zip(expected, found, strict=True):
        wanted = lines[lines[:, 0] > _CONFIDENT, 1:].reshape(-1, 1, 2, 2)
        offered = others[others[:, 0] > _CONFIDENT / 2, 1:].reshape(1, -1, 2, 2)
        either_way = np.concatenate([offered, offered[:, :, ::-1]], 1)
        hits += (np.linalg.norm(wanted - either_way, axis=-1) <= 3).all(-1).any(-1).tolist()
    return 100 * float(np.mean(hits))


def _features_kept(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
    """Of each picture's 100 best keypoints, those that move a pixel at most and still match their own descriptor.

    A feature is a row of its score, x, y and descriptor, and each cell of the picture has one.
    """
    kept = []
    for (features,), (others,) in zip(expected, found, strict=True):
        best = np.argsort(-features[:, 0], kind="stable")[:100]
        stays = np.abs(features[best, 1:3] - others[best, 1:3]).max(1) <= 1
        kept.append(stays & ((others[best, 3:] @ features[:, 3:].T).argmax(1) == best))
    return 100 * float(np.mean(kept))


def _mean_of_tokens(inputs: Arrays, outputs: Arrays) -> Arrays:
    """The second input marks the tokens that are not padding."""
    return [outputs[0][inputs[1] > 0].mean(0)]


TOP_1 = _agreement("top-1", np.argmax)
SAME_DECISION = _agreement("same decision", lambda chance: chance > 0.5)
SAME_TEXT = _agreement("same text", _greedy_ctc)
DECIBELS = Measure("dB", _signal_to_noise)
MASK_IOU = Measure("mask IoU", _mask_overlap)
CLASS_IOU = Measure("mask IoU", _class_overlap)
COSINE = Measure("cosine", _centred_cosine)
SENTENCE_COSINE = Measure("cosine", _centred_cosine, _mean_of_tokens)
NOTE_F1 = Measure("note F1", _f1)
SAME_PITCH = Measure("same pitch", _same_pitch)
LINES_FOUND = Measure("lines found", _lines_found)
FEATURES_KEPT = Measure("features kept", _features_kept)


def within(limit: float, unit: str) -> Measure:
    """The percentage of the first output's numbers that differ from the original's by `limit` at most."""

    def share(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        return 100 * float(np.mean(np.abs(_firsts(expected) - _firsts(found)) <= limit))

    return Measure(f"within {limit:g} {unit}", share)


def points(decode: Callable[[Arrays], np.ndarray], pixels: float) -> Measure:
    """The percentage of landmarks within `pixels` of the original's. `decode` gives a row of x and y for each."""

    def share(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        return 100 * float(np.mean(np.linalg.norm(_firsts(expected) - _firsts(found), axis=-1) <= pixels))

    return Measure(f"points within {pixels:g} px", share).after(decode)


def box_ap(decode: Decoder, confident: float = _CONFIDENT) -> Measure:
    """COCO's AP, taking as the truth what the original scores above `confident`."""

    def average_precision(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        objects, guesses = _boxes(expected, decode, confident), _boxes(found, decode, _FAINT)
        if len(objects) < _FEWEST_OBJECTS:
            raise ValueError(f"The original finds only {len(objects)} objects, too few for an AP.")
        if not guesses:
            return 0.0
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = {
                "info": {},
                "images": [{"id": image} for image in range(len(expected))],
                "categories": [{"id": label} for label in sorted({box["category_id"] for box in objects})],
                "annotations": [box | {"id": number + 1, "iscrowd": 0} for number, box in enumerate(objects)],
            }
            truth.createIndex()
            evaluation = COCOeval(truth, truth.loadRes(guesses), "bbox")
            for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
                step()
        return 100 * float(evaluation.stats[0])

    return Measure("box AP", average_precision)


def _boxes(samples: Sequence[Arrays], decode: Decoder, floor: float) -> list[dict[str, Any]]:
    """In COCO's form, after suppression within each class."""
    boxes = []
    for image, outputs in enumerate(samples):
        corners, by_class = decode([output.astype(np.float32) for output in outputs])
        labels, scores = by_class.argmax(1), by_class.max(1)
        sizes, kept = corners[:, 2:] - corners[:, :2], list[int]()
        areas = sizes.prod(1)
        for row in np.argsort(-scores, kind="stable")[: min(_CANDIDATES, (scores > floor).sum())]:
            rivals = [other for other in kept if labels[other] == labels[row]]
            inner = np.minimum(corners[rivals, 2:], corners[row, 2:]) - np.maximum(
                corners[rivals, :2], corners[row, :2]
            )
            overlap = inner.clip(0).prod(1)
            if (overlap <= _SAME_OBJECT * (areas[rivals] + areas[row] - overlap)).all():
                kept.append(row)
                place = {"bbox": [*corners[row, :2].tolist(), *sizes[row].tolist()], "area": float(areas[row])}
                boxes.append(place | {"image_id": image, "category_id": int(labels[row]), "score": float(scores[row])})
    return boxes
