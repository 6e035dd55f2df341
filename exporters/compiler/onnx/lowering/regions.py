"""RoIAlign with its default sampling, in which a box's size decides how many points each of its bins averages."""

import numpy as np

from .activations import floor
from .arithmetic import clamp, equal, maximum, relu
from .products import matmul
from .reductions import summed
from .tensors import LaidOut, constant

# A bin's points lie more than half a pixel apart, so at most four are within one pixel of a given one. The candidates
# start with the last point before that stretch.
_CANDIDATES = 6


def adaptive_roi_align(
    x: LaidOut, corners: LaidOut, picture_numbers: LaidOut, bins: tuple[int, int], is_centred: bool
) -> LaidOut:
    """Two matrix products, since the weight of a pixel in a bin is that of its row times that of its column.

    `corners` are in pixels of x. The result is exact for boxes of any size, and every shape is fixed.
    """
    (batch, channels, height, width), count = x.shape, corners.shape[0]
    left, top, right, bottom = (corners.at(1, column).reshaped([count, 1, 1, 1]) for column in range(4))
    rows = _weights(top, bottom, height, bins[0], is_centred)
    columns = _weights(left, right, width, bins[1], is_centred)
    if batch > 1:  # the pictures lie one below the other, and a box has no weight in the others
        is_own = equal(picture_numbers.cast(np.int32).reshaped([count, 1, 1, 1]), _along(batch, 2).cast(np.int32))
        rows = rows.with_unit_axis(2) * is_own.cast(np.float32)
    pixels = x.transposed([0, 2, 3, 1]).reshaped([batch * height, width * channels])
    bands = matmul(rows.reshaped([count * bins[0], batch * height]), pixels)
    bands = bands.reshaped([count, bins[0], width, channels]).transposed([0, 2, 1, 3])
    y = matmul(columns, bands.reshaped([count, width, bins[0] * channels]))
    return y.reshaped([count, bins[1], bins[0], channels]).transposed([0, 3, 2, 1])


def _along(count: int, axis: int) -> LaidOut:
    return constant(np.arange(count).reshape([count if other == axis else 1 for other in range(4)]))


def _weights(start: LaidOut, end: LaidOut, size: int, bins: int, is_centred: bool) -> LaidOut:
    """The weights along one axis, as [boxes, bins, pixels]."""
    pixel, length = _along(size, 2), (end - start if is_centred else maximum(end - start, 1)) / bins
    points = -floor(-length)
    divisor = maximum(points, 1)
    step, first = maximum(length / divisor, 1e-9), start + length * _along(bins, 1)
    number = relu(floor((pixel - 1 - first) / step - 0.5)) + _along(_CANDIDATES, 3)
    position = first + (number + 0.5) * step
    counts = (number < points) & (position >= -1) & (position <= size)
    shares = relu(1 - abs(clamp(position, 0, size - 1) - pixel)) * counts.cast(np.float32) / divisor
    return summed(shares, [3]).reshaped([start.shape[0], bins, size])
