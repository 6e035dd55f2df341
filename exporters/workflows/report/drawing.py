"""The stage that draws the samples on which an artifact strays furthest from the original model."""

import base64
import io
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from ...data.preprocessing import channel_statistics, place
from ...data.samples import read_samples
from ...engine.stage import Job
from ...evaluation.predictions import Prediction, read_predictions
from ...records.contract import Contract, Preprocessing
from ...records.files import read_record, write_json
from ...records.samples import SampleIndex
from ...records.verdict import Scores

_SIDE = 480
_MIN_SCORE, _VISIBLE, _MOST_DRAWN, _MOST_LISTED, _TRACE_POINTS = 0.25, 0.5, 30, 5, 200
_COLOURS = ["#00e5ff", "#ffea00", "#ff4081", "#76ff03", "#ff9100", "#b388ff", "#ffffff"]
_Item = TypeVar("_Item")


def draw_worst(job: Job, count: int) -> None:
    contract, samples = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex).samples
    metrics = read_record(job.inputs["scores"], Scores).metrics
    compared = [name for name, m in metrics.items() if name.startswith("agreement_") and m.value is not None]
    worst = metrics[compared[0]].worst[:count] if compared else []
    positions = {sample.name: position for position, sample in enumerate(samples)}
    wanted = {positions[item.name] for item in worst}
    inputs = _pick(read_samples(job.inputs["samples"], contract), wanted)
    sides = [_pick(read_predictions(job.inputs[side]), wanted) for side in ("reference", "predictions")]
    drawn = []
    for item in worst:
        at = positions[item.name]
        panels = _panels(inputs[at][0], samples[at].size, [side[at] for side in sides], contract)
        drawn.append({"name": item.name, "value": item.value, "panels": panels})
    write_json(job.out / "gallery.json", {"metric": compared[0] if compared else None, "samples": drawn})


def _pick(items: Iterable[_Item], wanted: set[int]) -> dict[int, _Item]:
    return {at: item for at, item in zip(range(max(wanted, default=-1) + 1), items, strict=False) if at in wanted}


def _panels(
    first_input: np.ndarray, size: list[int] | None, predictions: list[Prediction], contract: Contract
) -> list[dict[str, object]]:
    if contract.task in ("signal", "regress", "embed"):
        return _traces(*predictions)
    panels: list[dict[str, object]] = [{"findings": _findings(prediction, contract)} for prediction in predictions]
    if not (how := contract.preprocessing):
        return panels
    picture, frame = _as_seen(first_input, size or how.size, how)
    return [
        panel | {"picture": _encode(_overlay(picture, frame, prediction))}
        for panel, prediction in zip(panels, predictions, strict=True)
    ]


def _as_seen(batch: np.ndarray, size: list[int], how: Preprocessing) -> tuple[Image.Image, np.ndarray]:
    """What the model saw, without padding, and the corners of that in the original picture."""
    mean, std = channel_statistics(how)
    values = ((batch * std + mean) * how.divisor)[0]
    if values.min() < -0.5 or values.max() > 255.5:  # the stored values of a deep picture
        values = (values - values.min()) * 255 / (np.ptp(values) or 1)
    pixels = np.clip(np.rint(values if how.layout == "nhwc" else values.transpose(1, 2, 0)), 0, 255).astype(np.uint8)
    channels = [0, 0, 0] if pixels.shape[2] < 3 else [2, 1, 0] if how.bgr else [0, 1, 2]
    spot = place(size[0], size[1], how)
    corners = np.clip([[spot.left, spot.top], [spot.left + spot.width, spot.top + spot.height]], 0, how.size[::-1])
    frame = spot.to_original(corners)
    shape = np.maximum(1, np.rint((frame[1] - frame[0]) * _SIDE / (frame[1] - frame[0]).max())).astype(int)
    picture = Image.fromarray(np.ascontiguousarray(pixels[..., channels])).crop(tuple(corners.ravel().tolist()))
    return picture.resize(tuple(shape.tolist()), Image.Resampling.BICUBIC), frame


def _overlay(picture: Image.Image, frame: np.ndarray, prediction: Prediction) -> Image.Image:
    picture, zoom = picture.copy(), picture.size / (frame[1] - frame[0])

    def tint(mask: np.ndarray, colour: str) -> None:
        whole = Image.fromarray(mask.astype(np.uint8) * 110)
        area = whole.transform(picture.size, Image.Transform.EXTENT, tuple(frame.ravel().tolist()))
        picture.paste(ImageColor.getrgb(colour), mask=area)

    def locate(points: np.ndarray) -> list[tuple[float, float]]:
        return [(x, y) for x, y in ((points - frame[0]) * zoom).tolist()]

    if "pred_labels" not in prediction:  # a class for each pixel
        for label in np.setdiff1d(prediction["pred_masks"], [0]):
            tint(prediction["pred_masks"] == label, _colour(label))
        return picture
    pen = ImageDraw.Draw(picture)
    for index in _confident(prediction)[:_MOST_DRAWN] if "pred_boxes" in prediction else ():
        colour = _colour(prediction["pred_labels"][index])
        if "pred_masks" in prediction:
            tint(prediction["pred_masks"][index], colour)
        pen.polygon(locate(_corners(prediction, index)), outline=colour, width=2)
        if "pred_keypoints" in prediction:
            points = prediction["pred_keypoints"][index]
            for x, y in locate(points[(points[:, 2:] > _VISIBLE).all(1), :2]):
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), "#ffea00", "#000000")
    return picture


def _corners(prediction: Prediction, index: int) -> np.ndarray:
    if "pred_rotated_boxes" not in prediction:
        return prediction["pred_boxes"][index][[[0, 1], [2, 1], [2, 3], [0, 3]]]
    x, y, width, height, angle = prediction["pred_rotated_boxes"][index]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [[width / 2], [height / 2]]
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes + (x, y)


def _confident(prediction: Prediction) -> np.ndarray:
    return np.flatnonzero(prediction["pred_scores"] > (_MIN_SCORE if "pred_boxes" in prediction else -np.inf))


def _findings(prediction: Prediction, contract: Contract) -> list[str]:
    """Labels are left as text for the page to set, since a picture's font would lack most scripts."""
    if contract.class_rows > 1:  # the first class of each member of the batch
        labels, scores = prediction["pred_labels"][:, 0], prediction["pred_scores"][:, 0]
    elif "pred_labels" in prediction:
        chosen = _confident(prediction)
        labels, scores = prediction["pred_labels"][chosen], prediction["pred_scores"][chosen]
    else:
        labels, counts = np.unique(prediction["pred_masks"], return_counts=True)
        order = np.argsort(-counts)
        labels, scores = labels[order], counts[order] / counts.sum()
    names = dict(enumerate(contract.labels or []))
    found = [f"{names.get(label, f'class {label}')} {score:.0%}" for label, score in zip(labels, scores, strict=True)]
    return found[:_MOST_LISTED] + [f"and {len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)


def _traces(reference: Prediction, candidate: Prediction) -> list[dict[str, object]]:
    """The output that differs most, as a curve through its values, with both sides on one scale."""

    def distortion(key: str) -> float:
        want = reference[key].astype(float)
        return float(np.square(want - candidate[key]).sum() / (np.square(want).sum() or 1))

    key = max(reference, key=distortion)
    step = max(1, reference[key].size // _TRACE_POINTS)
    curves = np.stack([side[key].ravel()[::step] for side in (reference, candidate)]).astype(float)
    heights = 110 - 100 * (curves - curves.min()) / (np.ptp(curves) or 1)
    across = np.linspace(5, 395, curves.shape[1])
    return [
        {"findings": [key], "trace": " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, curve, strict=True))}
        for curve in heights
    ]


def _colour(label: Any) -> str:
    return _COLOURS[int(label) % len(_COLOURS)]


def _encode(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
