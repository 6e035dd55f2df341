"""One sample's outputs, as the original model gives them, to its prediction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from PIL import Image

from ...data.picture_batches import filled_batch, outputs_by_picture
from ...data.preprocessing import fit, place, to_input
from ...records.contract import Contract, Preprocessing, Tensor, result_positions
from .activations import sigmoid, softmax
from .anchors import AnchorHead, from_anchors
from .detections import (
    best,
    boxes_in_original,
    from_queries,
    from_ranked_queries,
    from_rows,
    from_suppressed,
    in_original,
)
from .own import as_prediction, task_of
from .tables import from_table
from .yolo import anatomy_of, from_yolo

Decoder = Callable[[list[np.ndarray]], Mapping[str, Any]]
_USUAL_IOU = 0.7


def predict_pictures(
    pictures: list[np.ndarray],
    run: Callable[[list[np.ndarray]], list[np.ndarray]],
    contract: Contract,
    min_score: float,
    iou: float | None,
    max_results: int | None,
    own_decoder: Decoder | None,
) -> list[dict[str, np.ndarray]]:
    """From the pixels of at most one batch of pictures to what is found in each. Coordinates are in those pixels."""
    how = contract.preprocessing
    assert how
    outputs = run([filled_batch([to_input(fit(pixels, how), how) for pixels in pictures], contract)])
    return [
        predict_sample(own, contract, pixels.shape[:2], min_score, iou, max_results, own_decoder)
        for pixels, own in zip(pictures, outputs_by_picture(outputs, contract), strict=False)
    ]


def predict_sample(
    outputs: list[np.ndarray],
    contract: Contract,
    size: Sequence[int] | None,
    min_score: float,
    iou: float | None,
    max_results: int | None,
    own_decoder: Decoder | None,
) -> dict[str, np.ndarray]:
    """Decodes one sample's outputs, with the user's decoder if there is one."""
    most = max_results or (max([2, *contract.source_outputs[0].shape]) if contract.task == "classify" else 300)
    if own_decoder:
        returned = own_decoder(outputs)
        return predict_from_own(returned, task_of(returned), contract.preprocessing, size, min_score, most)
    return predict(outputs, contract, size, min_score, iou, most)


def predict(
    outputs: list[np.ndarray],
    contract: Contract,
    size: Sequence[int] | None,
    min_score: float,
    iou: float | None,
    most: int,
) -> dict[str, np.ndarray]:
    """`size` is the original picture's height and width; None where the sample was not a picture.

    Without `iou`, suppression uses the model's own threshold.
    """
    decoder = contract.decoder or {"name": "signal"}
    how = contract.preprocessing
    if decoder.get("grid"):
        outputs = [(outputs[0].astype(np.float32) - decoder["grid"][1]) * decoder["grid"][0]]
    if decoder["name"] == "classify":
        return _ranked_classes(outputs[0], contract, most)
    if decoder["name"] == "signal":
        return {f"output_{index}": output for index, output in enumerate(outputs)}
    if decoder["name"] == "semantic":
        return {"pred_masks": _class_map(outputs[0], contract, size)}
    assert how
    height, width = size or how.size
    spot, iou = place(height, width, how), usual_iou(decoder) if iou is None else iou
    if decoder["name"] == "yolo":
        return from_yolo(outputs, anatomy_of(decoder), how.size, spot, min_score, iou, most)
    if decoder["name"] == "anchors":
        found = from_anchors(outputs, cast(AnchorHead, decoder), how.size, min_score, iou, most)
    elif decoder["name"] in ("yolov5", "yolov8", "yolox"):
        found = from_table(outputs[0], decoder, how.size, min_score, iou, most)
    elif decoder["name"] == "suppressed":
        found = from_suppressed(outputs, how.size, min_score, most)
    elif decoder["name"] == "queries":
        found = from_queries(outputs, decoder["softmax"], how.size, min_score, most)
    elif decoder["name"] == "ranked_queries":
        found = from_ranked_queries(outputs, how.size, min_score, most)
    else:
        named = zip(contract.source_outputs, outputs, strict=True)
        return in_original(from_rows({tensor.name: output for tensor, output in named}, min_score, most), spot)
    return boxes_in_original(found, spot)


def usual_iou(decoder: dict[str, Any]) -> float:
    return decoder.get("iou", _USUAL_IOU)


def predict_from_own(
    returned: Any, task: str, how: Preprocessing | None, size: Sequence[int] | None, min_score: float, most: int
) -> dict[str, np.ndarray]:
    """From what the user's decoder returned for one sample."""
    found = as_prediction(returned, task, how.size if how else None)
    if task == "semantic" and how:
        return dict(found, pred_masks=_map_in_original(found["pred_masks"].astype(np.int32), how, size))
    if task in ("signal", "semantic"):
        return found
    found = best(found, -np.inf if task == "classify" else min_score, most)
    if task == "classify" or not how:
        return found
    height, width = size or how.size
    return in_original(found, place(height, width, how))


def class_rows(output: np.ndarray, tensor: Tensor) -> np.ndarray:
    """A classifier's scores, with a row for each member of its batch."""
    axis = tensor.channel_axis
    if tensor.role and axis is None:
        return output.reshape(-1, 1)
    return output.reshape(1, -1) if axis is None else np.moveaxis(output, axis, -1).reshape(-1, output.shape[axis])


def _ranked_classes(output: np.ndarray, contract: Contract, most: int) -> dict[str, np.ndarray]:
    """The best classes first. A model with a fixed batch has a row of them for each member."""
    tensor, decoder = contract.source_outputs[result_positions(contract)[0]], contract.decoder or {}
    rows = class_rows(output, tensor).astype(np.float32)
    if tensor.role == "classes":
        labels, scores = np.rint(rows).astype(np.int64), np.ones_like(rows)
    else:
        if rows.shape[1] == 1:  # a single score decides between no and yes
            rows = np.hstack([1 - rows if decoder.get("probabilities") else 0 * rows, rows])
        labels = np.argsort(-rows, kind="stable")[:, :most]
        if decoder.get("sigmoid"):  # several classes may hold at once
            rows = sigmoid(rows)
        elif not decoder.get("probabilities"):
            rows = softmax(rows, axis=1)
        scores = np.take_along_axis(rows, labels, 1)
    is_one = len(rows) == 1
    return {"pred_labels": labels[0] if is_one else labels, "pred_scores": scores[0] if is_one else scores}


def _class_map(output: np.ndarray, contract: Contract, size: Sequence[int] | None) -> np.ndarray:
    tensor = contract.source_outputs[result_positions(contract)[0]]
    decoder, how = contract.decoder or {}, contract.preprocessing
    axis = tensor.channel_axis
    if not tensor.role and how:  # a contract of edgebake 0.1.0 has neither
        axis = how.layout.index("c") if output.shape[how.layout.index("c")] > 1 else None
    if tensor.role == "classes":
        classes = np.rint(output)
    else:
        classes = output > (0.5 if decoder.get("probabilities") else 0) if axis is None else output.argmax(axis)
    classes = np.squeeze(classes).astype(np.int32)
    if how:
        return _map_in_original(classes, how, size)
    picture = contract.inputs[0]  # arrays have no other size than the model's
    sides = dict(zip(picture.layout or "", picture.shape, strict=False))
    height, width = sides.get("H", classes.shape[0]), sides.get("W", classes.shape[1])
    return np.asarray(Image.fromarray(classes).resize((width, height), Image.Resampling.NEAREST))


def _map_in_original(classes: np.ndarray, how: Preprocessing, size: Sequence[int] | None) -> np.ndarray:
    height, width = size or how.size
    spot, shrink = place(height, width, how), np.array(classes.shape[::-1]) / how.size[::-1]
    step, start = spot.scale * shrink, (spot.left, spot.top) * shrink
    mapping = (step[0], 0, start[0], 0, step[1], start[1])
    return np.asarray(Image.fromarray(classes).transform((width, height), Image.Transform.AFFINE, mapping))
