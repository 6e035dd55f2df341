"""The schema of a recipe."""

from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass, make_dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, TypeVar, get_args, get_origin

from ..records.quantization import Quant
from .device import Device
from .fields import location, locations
from .plugins import find, plugins
from .sections import (
    Calibration,
    Convert,
    Eval,
    Gate,
    Input,
    Latency,
    ModelSettings,
    Onnx,
    Release,
    Report,
    Running,
    Runtime,
    Tflite,
    Tolerance,
    Tune,
    Verify,
)

HeadSetting = StrEnum("HeadSetting", "auto original normalized raw")
_Section = TypeVar("_Section")


@dataclass
class Recipe(Running):
    model: ModelSettings = field(default_factory=ModelSettings)
    input: Input = field(default_factory=Input)
    head: HeadSetting = HeadSetting.auto
    """How a detector's file ends. original keeps the model's own outputs. normalized gives coordinates from 0 to 1 in
    place of pixels. raw ends before the boxes are decoded, which is the most accurate in INT8, and edgebake.load and
    infer.py then do the decoding. auto chooses by the model and the targets."""
    per_stride: bool | None = None
    """Whether a YOLO model with head=raw has separate outputs for each stride (true, the default), or joins the strides
    into one output for boxes, one for scores, and so on (false)."""
    plugins: list[str] = locations()
    """Python files of yours that call edgebake.register_head to replace a model's last layers before export."""
    consumer: str = "generic"
    """The program that will load the files: generic, frigate, mediapipe, micro (TFLite Micro), mobile_gpu or
    ultralytics. It sets the inputs, outputs and metadata that this program expects."""
    targets: list[str] | None = None
    """The files to build, such as [onnx,tflite_int8]. The choices are onnx, saved_model, pb, tflite_fp32, tflite_fp16,
    tflite_dynamic, tflite_int8, tflite_int16x8, onnx_int8, edgetpu, vela, rknn and qnn. The default is onnx,
    saved_model, pb and tflite_fp32, plus tflite_int8 if there is calibration data. A consumer may have another
    default."""
    target: dict[str, Tolerance] = field(default_factory=dict)
    onnx: Onnx = field(default_factory=Onnx)
    convert: Convert = field(default_factory=Convert)
    tflite: Tflite = field(default_factory=Tflite)
    quant: Quant = field(default_factory=Quant)
    calibration: Calibration = field(default_factory=Calibration)
    eval: Eval = field(default_factory=Eval)
    verify: Verify = field(default_factory=Verify)
    gate: Gate = field(default_factory=Gate)
    runtime: Runtime = field(default_factory=Runtime)
    report: Report = field(default_factory=Report)
    latency: Latency = field(default_factory=Latency)
    device: Device = field(default_factory=Device)
    tune: Tune = field(default_factory=Tune)
    release: Release = field(default_factory=Release)
    baseline: str | None = location()
    """An earlier output folder or release, or a folder of releases, to compare this build with. The build fails if it
    is worse by more than the release.max_* keys allow."""

    def section(self, kind: type[_Section]) -> _Section:
        """The settings that a target or a consumer has declared."""
        return next(value for value in vars(self).values() if type(value) is kind)


@cache
def schema(source: str | None) -> type[Recipe]:
    """A recipe with this source's settings under `model`, and each target's and consumer's under its name."""
    sections = {"model": find("source", source).settings if source else ModelSettings}
    sections |= {
        name: p.settings for name, p in (*plugins("target").items(), *plugins("consumer").items()) if p.settings
    }
    added = [(name, kind, field(default_factory=kind)) for name, kind in sections.items()]
    return make_dataclass("Recipe", added, bases=(Recipe,))


def keys(kind: Any, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Each dotted key with its field. A star stands for a name that the user chooses."""
    for item in fields(kind):
        yield prefix + item.name, item
        inner, name = (get_args(item.type)[1], ".*.") if get_origin(item.type) is dict else (item.type, ".")
        yield from keys(inner, prefix + item.name + name) if is_dataclass(inner) else ()


@cache
def path_field(key: str) -> Field | None:
    """The field of a key that is a path with any source."""
    paths = (pair for source in plugins("source") for pair in keys(schema(source)) if pair[1].metadata.get("path"))
    return next((item for pattern, item in paths if fnmatchcase(key, pattern)), None)
