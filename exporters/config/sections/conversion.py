"""How a model is fed, exported and converted."""

from dataclasses import dataclass, field

from edgebake.config.fields import choice, location, locations, number


@dataclass
class Input:
    """A null leaves the choice to the model's source."""

    size: list[int] | None = None
    channels: int | None = number(None, 1)
    layout: str = choice("nchw", "nhwc")
    resize: str | None = choice(None, "stretch", "letterbox", "center_crop")
    interpolation: str | None = choice(None, "nearest", "linear", "bilinear", "bicubic", "lanczos")
    crop_fraction: float | None = number(None, 0.01, 1)
    pad_value: int | None = number(None, 0, 255)
    bgr: bool | None = None
    divisor: float | None = number(None, 1e-6)
    mean: list[float] | None = None
    std: list[float] | None = None
    fold_normalization: bool = False


@dataclass
class Onnx:
    exporter: str = choice("torchscript", "dynamo")
    opset: int | None = number(None, 11, 23)
    slim: bool = True
    rewrites: list[str] = locations()
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class Tflite:
    allow_flex: bool = False


@dataclass
class Convert:
    method: str = choice("auto", "onnx2tf", "pinned", "onnx2tf_strict")
    skip_rewrites: list[str] = field(default_factory=list)
    replacements: str | None = location()
    python: str | None = location()
