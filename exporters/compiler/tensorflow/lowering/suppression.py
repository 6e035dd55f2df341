"""NonMaxSuppression with a fixed number of rows, as TFLite's builtin. Keyword arguments are ONNX's attributes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...onnx.lengths import PADDED_SUPPRESSION
from .tensors import LaidOut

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
        raise NotImplementedError(f"it suppresses {batch * classes} lists of boxes, and {_MOST_LISTS} are the most")
    each = min(candidates, most.constant.item())
    limits = [x.reshaped([]).tensor if x else default for x, default in ((overlap, 0.0), (least, -3e38))]
    corners, table = boxes.arranged(None), scores.arranged(None)
    if center_point_box:
        centres, halves = corners[:, :, :2], corners[:, :, 2:] * 0.5
        corners = tf.concat([centres - halves, centres + halves], 2)
    rows, found, steps = [], [], np.arange(each, dtype=np.int32)
    for picture, label in np.ndindex(batch, classes):
        kept, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=corners[picture],
            scores=table[picture, label],
            max_output_size=each,
            iou_threshold=limits[0],
            score_threshold=limits[1],
            pad_to_max_output_size=True,
        )
        rows.append(tf.concat([np.full((each, 2), [picture, label], np.int32), tf.reshape(kept, [each, 1])], 1))
        found.append(tf.cast(count > steps, tf.int32))
    is_found = tf.concat(found, 0)
    selected = tf.concat(rows, 0) * is_found[:, None]
    if len(rows) > 1:  # those that were found move to the front, in their order
        selected = tf.gather(selected, tf.math.top_k(is_found, len(rows) * each).indices)
    return [LaidOut.of(x).cast(np.int64) for x in (selected, tf.reduce_sum(is_found, 0, keepdims=True))]


OPS: dict[str, Callable[..., Any]] = {PADDED_SUPPRESSION: _padded_suppression}
