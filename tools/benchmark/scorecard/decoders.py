"""The models' outputs as boxes, points and lines. Not edgebake's own decoders, so that a fault in those cannot hide."""

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.special import expit, logit, softmax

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


def yolox(outputs: Arrays, side: int = 416) -> Decoded:
    offsets, objectness, classes = np.split(outputs[0][0], [4, 5], axis=1)
    return _from_offsets(offsets, side), objectness * classes


def light_person(outputs: Arrays) -> Decoded:
    return yolox(outputs, 192)


def heatmap_faces(outputs: Arrays) -> Decoded:
    """A map of scores with stride 4, whose peaks are faces, and a map of half their sides in units of 112 pixels."""
    scores, halves = outputs[0][0]
    is_peak = scores == maximum_filter(scores, 3)
    return _around(4.0 * np.argwhere(is_peak)[:, ::-1], 224 * np.abs(halves[is_peak, None])), scores[is_peak, None]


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


def ulfg(outputs: Arrays) -> Decoded:
    (chances,), (corners,) = outputs
    return corners * np.tile([320, 240], 2), chances[:, 1:]


def scrfd(outputs: Arrays) -> Decoded:
    """Each level's scores, and then its distances to a box's four sides, with two rows for every cell."""
    cells, strides = (rows.repeat(2, 0) for rows in _cells(640))
    return (np.tile(cells, 2) + np.hstack(outputs[3:6])[0] * [-1, -1, 1, 1]) * strides, np.hstack(outputs[:3])[0]


def retinaface(outputs: Arrays) -> Decoded:
    """Offsets from two square anchors in every cell. Their sides start at 16 and 32, and grow fourfold by level."""
    (offsets,), (chances,), _ = outputs
    cells, strides = (rows.repeat(2, 0) for rows in _cells(640))
    sides = strides**2 / 4 * np.resize([1, 2], strides.shape)
    middle = (cells + 0.5) * strides + 0.1 * offsets[:, :2] * sides
    return _around(middle, sides * np.exp(0.2 * offsets[:, 2:])), chances[:, 1:]


def fastestdet(outputs: Arrays) -> Decoded:
    """One level of stride 16. A box's size is a fraction of the picture's 352 pixels."""
    objectness, shift, size, classes = np.split(outputs[0].reshape(85, -1).T, [1, 3, 5], axis=1)
    cells = np.indices((22, 22))[::-1].reshape(2, -1).T
    return _around((cells + np.tanh(shift)) * 16, expit(size) * 352), objectness.clip(0) ** 0.6 * classes.clip(0) ** 0.4


def _blaze(offsets: np.ndarray, logits: np.ndarray) -> Decoded:
    """Offsets in pixels from the middle of a cell. A cell of stride 8 has two rows, and one of 16 has six."""
    cells, strides = _cells(128, 2)
    middles = ((cells + 0.5) * strides).repeat(np.where(strides[:, 0] == 8, 2, 6), 0)
    sizes = np.abs(offsets[0, :, 2:4])  # a few are negative, and such a box would not even overlap itself
    return _around(middles + offsets[0, :, :2], sizes), expit(logits[0])


def blazeface(outputs: Arrays) -> Decoded:
    return _blaze(np.hstack(outputs[2:]), np.hstack(outputs[:2]))


def blazepalm(outputs: Arrays) -> Decoded:
    return _blaze(*outputs)


def face_mesh(outputs: Arrays) -> np.ndarray:
    return outputs[0].reshape(-1, 3)[:, :2]


def iris(outputs: Arrays) -> np.ndarray:
    return np.hstack(outputs).reshape(-1, 3)[:, :2]


def openseeface(outputs: Arrays) -> np.ndarray:
    """A heatmap of 28x28 for each of 66 landmarks, and then maps of the offsets down and to the right from its peak."""
    heatmaps, *offsets = outputs[0].reshape(3, 66, -1)
    peaks = heatmaps.argmax(1)
    down, right = (logit(maps[range(66), peaks].clip(1e-7, 1 - 1e-7)) / 16 for maps in offsets)
    return 223 * np.column_stack([peaks % 28 / 27 + right, peaks // 28 / 27 + down])


def mlsd(outputs: Arrays) -> np.ndarray:
    """Each line's middle and score, and a map of the offsets to both ends. Short lines are dropped."""
    (middles,), (scores,), (offsets,) = outputs
    rows, columns = np.rint(middles).astype(int).clip(0, len(offsets) - 1).T
    ends = np.column_stack([columns, rows] * 2) + offsets[rows, columns]
    return np.column_stack([scores, ends])[np.hypot(*(ends[:, :2] - ends[:, 2:]).T) > 10]


def xfeat(outputs: Arrays) -> np.ndarray:
    """For each cell of 8x8 pixels: a descriptor, a logit for each pixel and one for no keypoint, and a reliability."""
    descriptors, logits, reliability = (output[0].reshape(output.shape[1], -1).T for output in outputs)
    chances = softmax(logits, 1)[:, :64]
    y, x = np.divmod(chances.argmax(1), 8)
    directions = descriptors / np.maximum(np.linalg.norm(descriptors, axis=1, keepdims=True), 1e-12)
    return np.column_stack([chances.max(1) * reliability[:, 0], x, y, directions])
