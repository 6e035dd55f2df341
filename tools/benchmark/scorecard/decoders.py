"""The detectors' outputs as boxes and scores. Not edgebake's own decoders, so that a fault in those cannot hide."""

import numpy as np

from tools.benchmark.scorecard.measures import Arrays

Decoded = tuple[np.ndarray, np.ndarray]
_STRIDES = (8, 16, 32, 64)


def _cells(side: int, levels: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of every cell of every level, row by row, and its stride."""
    grids = [np.indices([-(-side // stride)] * 2)[::-1].reshape(2, -1).T for stride in _STRIDES[:levels]]
    strides = np.repeat(_STRIDES[:levels], list(map(len, grids)))
    return np.concatenate(grids).astype(np.float32), strides[:, None].astype(np.float32)


def _around(middle: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.hstack([middle - size / 2, middle + size / 2])


def _from_offsets(table: np.ndarray, side: int) -> np.ndarray:
    cells, strides = _cells(side)
    return _around((cells + table[:, :2]) * strides, np.exp(table[:, 2:4]) * strides)


def yolov5(outputs: Arrays) -> Decoded:
    middle, size, objectness, classes = np.split(outputs[0][0], [2, 4, 5], axis=1)
    return _around(middle, size), objectness * classes


def yolox(outputs: Arrays) -> Decoded:
    offsets, objectness, classes = np.split(outputs[0][0], [4, 5], axis=1)
    return _from_offsets(offsets, 416), objectness * classes


def nanodet(outputs: Arrays) -> Decoded:
    """Each level's scores, and then each level's distributions over the distance to a box's four sides."""
    levels = len(outputs) // 2
    odds = np.exp(np.hstack(outputs[levels:]).reshape(-1, 4, 8))
    distances = (odds * np.arange(8)).sum(-1) / odds.sum(-1)
    cells, strides = _cells(320, levels)
    return (np.tile(cells + 0.5, 2) + distances * [-1, -1, 1, 1]) * strides, np.hstack(outputs[:levels])[0]


def yunet(outputs: Arrays) -> Decoded:
    classes, objectness, offsets = (np.hstack(outputs[start : start + 3])[0] for start in (0, 3, 6))
    return _from_offsets(offsets, 320), np.sqrt(np.maximum(classes * objectness, 0))


def deim(outputs: Arrays) -> Decoded:
    (labels,), (corners,), (scores,) = outputs
    return corners, (np.rint(labels).clip(0, 79)[:, None] == np.arange(80)) * scores[:, None]
