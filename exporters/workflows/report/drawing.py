"""The stage that draws the samples on which an artifact strays furthest from the original model."""

import base64
import io
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageEnhance

from ...data.preprocessing import channel_statistics, place
from ...data.samples import read_each
from ...engine.stage import Job
from ...evaluation.predictions import Prediction, read_predictions
from ...records.contract import Contract, Preprocessing
from ...records.files import read_record, write_json
from ...records.samples import SampleIndex
from ...records.verdict import AGREEMENT, Scores
from . import differences
from .galleries import Gallery, Picture, Sample

_SIDE = 480
_VISIBLE, _MOST_DRAWN, _SMALLEST_MAP = 0.5, 30, 16
_COLOURS = ["#00e5ff", "#ffea00", "#ff4081", "#76ff03", "#ff9100", "#b388ff", "#ffffff"]
_OF_ORIGINAL, _OF_FILE = "#40c4ff", "#ff6d00"  # as in the page's legend; colour blindness keeps them apart
_CAPTIONS = ("Original", "This file", "Difference")
_Item = TypeVar("_Item")


def draw_worst(job: Job, count: int) -> None:
    contract, samples = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex).samples
    metrics = read_record(job.inputs["scores"], Scores).metrics
    metric = next((name for name, m in metrics.items() if name.startswith(AGREEMENT) and m.value is not None), None)
    worst = metrics[metric].worst[:count] if metric else []
    positions = {sample.name: position for position, sample in enumerate(samples)}
    wanted = {positions[item.name] for item in worst}
    inputs = _pick(read_each(job.inputs["samples"], contract), wanted)
    originals, found = (_pick(read_predictions(job.inputs[side]), wanted) for side in ("reference", "predictions"))
    drawn = [Sample(item.name, item.value, "") for item in worst]
    for sample in drawn:
        at = positions[sample.name]
        illustrate(sample, inputs[at][0], samples[at].size, originals[at], found[at], contract)
    write_json(job.out / "gallery.json", Gallery(metric, drawn))


def _pick(items: Iterable[_Item], wanted: set[int]) -> dict[int, _Item]:
    return {at: item for at, item in zip(range(max(wanted, default=-1) + 1), items, strict=False) if at in wanted}


def illustrate(
    sample: Sample, batch: np.ndarray, size: list[int] | None, original: Prediction, own: Prediction, contract: Contract
) -> None:
    """Fills the sample in with both predictions, and with what sets them apart."""
    how, names = contract.preprocessing, contract.labels or []
    canvas = _Canvas(*_as_seen(batch, size or how.size, how)) if how else None
    panels: list[Image.Image] = []
    if contract.task in ("signal", "regress", "embed"):
        key = differences.worst_output(original, own)
        sample.summary = differences.of_values(original[key], own[key], _output_name(key, contract))
        panels = _maps(original[key], own[key])
        sample.curves = None if panels else differences.curves(original[key], own[key])
    elif "pred_boxes" in original:
        sample.summary, sample.contrasts = differences.of_objects(original, own, names)
        panels = [canvas.objects(original), canvas.objects(own), canvas.changes(original, own)] if canvas else []
    elif "pred_labels" in original:
        sample.summary, sample.contrasts = differences.of_classes(original, own, names)
    else:
        maps = original["pred_masks"], own["pred_masks"]
        sample.summary, sample.contrasts = differences.of_pixels(*maps, names)
        if canvas:
            panels = [*map(canvas.classes, maps), canvas.faded().tinted(maps[0] != maps[1], _OF_FILE, 255)]
    sample.pictures = [Picture(caption, _encode(panel)) for caption, panel in zip(_CAPTIONS, panels, strict=False)]
    if canvas and not panels:
        sample.pictures = [Picture("Input", _encode(canvas.picture))]


def _output_name(key: str, contract: Contract) -> str:
    names = {f"output_{n}": contract.source_outputs[at].name for n, at in enumerate(contract.results)}
    return names.get(key, key)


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


class _Canvas:
    """A copy of a picture to draw on, in the coordinates of the original picture."""

    def __init__(self, picture: Image.Image, frame: np.ndarray) -> None:
        self.picture, self._frame = picture.copy(), frame

    def faded(self) -> "_Canvas":
        return _Canvas(ImageEnhance.Brightness(self.picture.convert("L").convert("RGB")).enhance(0.45), self._frame)

    def tinted(self, mask: np.ndarray, colour: str, opacity: int = 110) -> Image.Image:
        whole = Image.fromarray(mask.astype(np.uint8) * np.uint8(opacity))
        area = whole.transform(self.picture.size, Image.Transform.EXTENT, tuple(self._frame.ravel().tolist()))
        self.picture.paste(ImageColor.getrgb(colour), mask=area)
        return self.picture

    def classes(self, labels: np.ndarray) -> Image.Image:
        copy = _Canvas(self.picture, self._frame)
        for label in np.setdiff1d(labels, [0]):
            copy.tinted(labels == label, _colour(label))
        return copy.picture

    def objects(self, prediction: Prediction) -> Image.Image:
        copy = _Canvas(self.picture, self._frame)
        for index in differences.confident(prediction)[:_MOST_DRAWN]:
            colour = _colour(prediction["pred_labels"][index])
            if "pred_masks" in prediction:
                copy.tinted(prediction["pred_masks"][index], colour)
            copy._outline(prediction, index, colour, 3, "#ffea00")
        return copy.picture

    def changes(self, original: Prediction, own: Prediction) -> Image.Image:
        """Draws both sides' objects over one another. Those that only one side finds get a heavy line."""
        copy = self.faded()
        pairs = differences.pair_objects(original, own)[:_MOST_DRAWN]
        for ours, theirs in pairs:
            if ours is not None and theirs is not None and "pred_masks" in original:
                copy.tinted(original["pred_masks"][ours] != own["pred_masks"][theirs], _OF_FILE, 200)
        # The original's lines are thinner and lie on top, so that both show where they coincide.
        for side, prediction, colour, width in ((1, own, _OF_FILE, 2), (0, original, _OF_ORIGINAL, 1)):
            for pair in pairs:
                if (index := pair[side]) is not None:
                    copy._outline(prediction, index, colour, width * (5 if None in pair else 1), colour)
        return copy.picture

    def _outline(self, prediction: Prediction, index: int, colour: str, width: int, of_points: str) -> None:
        pen = ImageDraw.Draw(self.picture)
        pen.polygon(self._locate(_corners(prediction, index)), outline=colour, width=width)
        if "pred_keypoints" in prediction:
            points = prediction["pred_keypoints"][index]
            for x, y in self._locate(points[(points[:, 2:] > _VISIBLE).all(1), :2]):
                pen.ellipse((x - 3, y - 3, x + 3, y + 3), of_points, "#000000")

    def _locate(self, points: np.ndarray) -> list[tuple[float, float]]:
        zoom = self.picture.size / (self._frame[1] - self._frame[0])
        return [(x, y) for x, y in ((points - self._frame[0]) * zoom).tolist()]


def _corners(prediction: Prediction, index: int) -> np.ndarray:
    if "pred_rotated_boxes" not in prediction:
        return prediction["pred_boxes"][index][[[0, 1], [2, 1], [2, 3], [0, 3]]]
    x, y, width, height, angle = prediction["pred_rotated_boxes"][index]
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * [[width / 2], [height / 2]]
    return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes + (x, y)


def _maps(original: np.ndarray, own: np.ndarray) -> list[Image.Image]:
    """Draws an output that is shaped like a picture: both sides on one scale, and their difference on its own."""
    if original.ndim < 3 or original.shape != own.shape:
        return []
    both = np.nan_to_num(np.stack([original.squeeze(), own.squeeze()]).astype(float))
    if both.ndim == 4 and both.shape[1] <= 3:
        both = both.transpose(0, 2, 3, 1)
    both = both[..., None] if both.ndim == 3 else both
    if both.ndim != 4 or both.shape[3] > 3 or min(sides := both.shape[2:0:-1]) < max(_SMALLEST_MAP, max(sides) / 4):
        return []
    shown = (both - both.min()) / (np.ptp(both) or 1)
    error = np.abs(both[0] - both[1]).max(2, keepdims=True)
    heat = error / (error.max() or 1) * np.array(ImageColor.getrgb(_OF_FILE))
    layers = [*(255 * (shown if both.shape[3] == 3 else shown[..., [0, 0, 0]])), heat]
    size = (round(sides[0] * _SIDE / max(sides)), round(sides[1] * _SIDE / max(sides)))
    return [Image.fromarray(np.ascontiguousarray(layer, np.uint8)).resize(size) for layer in layers]


def _colour(label: int | np.integer) -> str:
    return _COLOURS[int(label) % len(_COLOURS)]


def _encode(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=80)
    return base64.b64encode(buffer.getvalue()).decode()
