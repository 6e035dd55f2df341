"""One sample's outputs, as the original model gives them, to its prediction."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from edgebake.contract import Contract, Preprocessing
from edgebake.data.preprocessing import place
from edgebake.decoding.activations import softmax
from edgebake.decoding.yolo import detect


def predict(
    outputs: list[np.ndarray], contract: Contract, size: Sequence[int] | None, min_score: float, iou: float, most: int
) -> dict[str, np.ndarray]:
    """`size` is the original picture's height and width; None where the sample was not a picture."""
    decoder, how = contract.decoder or {"name": "signal"}, contract.preprocessing
    if decoder["name"] == "classify":
        values = outputs[0].ravel().astype(np.float32)
        order = np.argsort(-values, kind="stable")[:most]
        scores = values if decoder.get("probabilities") else softmax(values, axis=0)
        return {"pred_labels": order, "pred_scores": scores[order]}
    if decoder["name"] == "signal":
        return {f"output_{index}": output for index, output in enumerate(outputs)}
    assert how
    if decoder["name"] == "semantic":
        return {"pred_masks": _class_map(outputs[0][0], how, size)}
    height, width = size or how.size
    return detect(outputs, decoder, how.size, place(height, width, how), min_score, iou, most)


def _class_map(logits: np.ndarray, how: Preprocessing, size: Sequence[int] | None) -> np.ndarray:
    logits = logits.transpose(2, 0, 1) if how.layout == "nhwc" else logits
    classes = (logits.argmax(0) if len(logits) > 1 else logits[0] > 0).astype(np.int32)
    height, width = size or how.size
    spot, shrink = place(height, width, how), np.array(classes.shape[::-1]) / how.size[::-1]
    step, start = spot.scale * shrink, (spot.left, spot.top) * shrink
    mapping = (step[0], 0, start[0], 0, step[1], start[1])
    return np.asarray(Image.fromarray(classes).transform((width, height), Image.Transform.AFFINE, mapping))
