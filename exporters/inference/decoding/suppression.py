"""Non-maximum suppression."""

from collections.abc import Callable

import numpy as np


def suppress(
    boxes: np.ndarray,
    labels: np.ndarray,
    overlap: Callable[[np.ndarray, np.ndarray], np.ndarray],
    iou: float,
    most: int,
) -> np.ndarray:
    """The indices to keep, of boxes that come best first. Only boxes of one class suppress each other."""
    waiting = np.arange(len(boxes))
    kept: list[int] = []
    while len(waiting) and len(kept) < most:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        rivals = np.flatnonzero(labels[waiting] == labels[best])
        waiting = np.delete(waiting, rivals[overlap(boxes[best : best + 1], boxes[waiting[rivals]])[0] > iou])
    return np.array(kept, np.int64)
