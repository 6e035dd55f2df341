"""What the user's own decoder returns, made into a prediction like those of the packaged ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...records.errors import InputError
from .overlap import enclose

# The first key that a decoder gives tells its task.
_TASK_BY_KEY = {
    "pred_keypoints": "pose",
    "pred_rotated_boxes": "obb",
    "pred_boxes": "detect",
    "pred_labels": "classify",
}
_ROW_WIDTHS = {"pred_boxes": [4], "pred_rotated_boxes": [5], "pred_labels": [], "pred_scores": []}


def task_of(returned: Any) -> str:
    keys = _checked_keys(returned)
    if "pred_masks" in keys:
        return "segment" if "pred_boxes" in keys else "semantic"
    return next((task for key, task in _TASK_BY_KEY.items() if key in keys), "signal")


def as_prediction(returned: Any, task: str, size: list[int] | None) -> dict[str, np.ndarray]:
    """Still in the input's pixels. Where they are not given, scores are 1, classes 0, and boxes enclose the object."""
    found = {key: np.asarray(returned[key]) for key in _checked_keys(returned)}
    if task_of(found) != task:
        raise InputError(
            f"The decoder returns {list(found)}, which are the keys of the task {task_of(found)}, but the model's task "
            f"is {task}. Return the same keys for every sample, with empty arrays if it finds nothing."
        )
    if task in ("signal", "semantic"):
        if task == "semantic" and found["pred_masks"].ndim != 2:
            raise InputError(
                "The decoder returns pred_masks without pred_boxes, so it must be an [H,W] map of class numbers. For "
                "one mask per object, return pred_boxes too."
            )
        return found
    for key, width in _ROW_WIDTHS.items():
        if key in found:
            if width and found[key].size and list(found[key].shape[-1:]) != width:
                raise InputError(
                    f"The decoder's {key} has the shape {list(found[key].shape)}. Return it as [N,{width[0]}], with "
                    "one row for each object."
                )
            found[key] = found[key].reshape(-1, *width).astype(np.int64 if key == "pred_labels" else np.float32)
    if task != "classify":
        found.update(_geometry(found, size))
    count = len(found["pred_labels" if task == "classify" else "pred_boxes"])
    found.setdefault("pred_labels", np.zeros(count, np.int64))
    found.setdefault("pred_scores", np.ones(count, np.float32))
    odd = [key for key, values in found.items() if values.shape[:1] != (count,)]
    if odd:
        raise InputError(
            f"The decoder finds {count} objects, but its {odd[0]} has the shape {list(found[odd[0]].shape)}. Return "
            "one row for each object in every array."
        )
    return found


def _checked_keys(returned: Any) -> list[str]:
    if not isinstance(returned, Mapping) or not returned or not all(str(key).startswith("pred_") for key in returned):
        given = list(returned) if isinstance(returned, Mapping) else f"a {type(returned).__name__}"
        raise InputError(
            f"The decoder returned {given}. Return a dict of pred_boxes, pred_labels, pred_scores and the like, "
            "with empty arrays if it finds nothing."
        )
    return list(returned)


def _geometry(found: dict[str, np.ndarray], size: list[int] | None) -> dict[str, np.ndarray]:
    made, masks, points = {}, found.get("pred_masks"), found.get("pred_keypoints")
    if masks is not None:
        if masks.size and size and list(masks.shape[1:]) != size:
            raise InputError(
                f"The decoder's pred_masks has the shape {list(masks.shape)}. Return each mask at the size of the "
                f"model's input, {size}."
            )
        made["pred_masks"] = masks.astype(np.float32)
    if points is not None:
        if points.size and (points.ndim != 3 or points.shape[2] not in (2, 3)):
            raise InputError(
                f"The decoder's pred_keypoints has the shape {list(points.shape)}. Return it as [N,K,2] or [N,K,3], "
                "for N objects with K keypoints."
            )
        points = made["pred_keypoints"] = (
            points.astype(np.float32) if points.ndim == 3 else np.zeros((0, 1, 3), np.float32)
        )
        made["pred_boxes"] = np.hstack([points[..., :2].min(1), points[..., :2].max(1)])
    elif "pred_rotated_boxes" in found:
        made["pred_boxes"] = enclose(found["pred_rotated_boxes"])
    return dict(made, pred_boxes=found["pred_boxes"]) if "pred_boxes" in found else made
