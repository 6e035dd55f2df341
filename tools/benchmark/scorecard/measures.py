"""How closely a model follows its original. A measure takes each one's outputs, a list of them for every sample."""

import contextlib
import io
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


TOP_1 = _agreement("top-1", np.argmax)
SAME_DECISION = _agreement("same decision", lambda chance: chance > 0.5)
SAME_TEXT = _agreement("same text", _greedy_ctc)
DECIBELS = Measure("dB", _signal_to_noise)
MASK_IOU = Measure("mask IoU", _mask_overlap)


def box_ap(decode: Decoder) -> Measure:
    """COCO's AP, taking what the original is confident of as the truth."""

    def average_precision(expected: Sequence[Arrays], found: Sequence[Arrays]) -> float:
        objects, guesses = _boxes(expected, decode, _CONFIDENT), _boxes(found, decode, _FAINT)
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
