"""NonMaxSuppression with a fixed number of rows, as TFLite's builtin. Keyword arguments are ONNX's attributes."""

import numpy as np

from ...ir import ops
from ..lengths import PADDED_SUPPRESSION
from .movement import concat
from .reductions import summed, top_k
from .tensors import LaidOut, Step, builder, constant, emit, integers

_MOST_LISTS = 256  # each class of each picture is an op of its own


def _padded_suppression(
    boxes: LaidOut,
    scores: LaidOut,
    most: LaidOut,
    overlap: LaidOut | None = None,
    least: LaidOut | None = None,
    *,
    center_point_box: int = 0,
) -> list[LaidOut]:
    batch, classes, candidates = scores.shape
    if batch * classes > _MOST_LISTS:
        raise NotImplementedError(
            f"it suppresses {batch * classes} lists of boxes, one for each sample and class, and at most {_MOST_LISTS} "
            "are supported"
        )
    each = min(candidates, most.constant.item())
    limits = [x.reshaped([]).value for x in (overlap or constant(0), least or constant(-3e38))]
    if center_point_box:
        centres, halves = boxes.sliced({2: slice(2)}), boxes.sliced({2: slice(2, 4)}) * 0.5
        boxes = concat(centres - halves, centres + halves, axis=2)
    rows, found = [], []
    for picture in range(batch):
        corners, table = boxes.at(0, picture).read(), scores.at(0, picture)
        for label in range(classes):
            op = ops.NonMaxSuppressionV4([corners, table.at(0, label).value, integers(each), *limits])
            kept, count = map(LaidOut.of, builder().add_all(op))
            rows.append(concat(constant([[picture, label]] * each, np.int32), kept.with_unit_axis(1), axis=1))
            found.append((count > np.arange(each)).cast(np.int32))
    is_found = concat(*found, axis=0)
    selected = concat(*rows, axis=0) * is_found.with_unit_axis(1)
    if len(rows) > 1:  # those that were found move to the front, in their order
        _, places = top_k(is_found, constant(is_found.size, np.int32))
        selected = emit(ops.Gather([selected.read(), places.value]))
    return [selected.cast(np.int64), summed(is_found, [0]).cast(np.int64)]


OPS: dict[str, Step] = {PADDED_SUPPRESSION: _padded_suppression}
