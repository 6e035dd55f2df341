"""The schema of each `model=` choice."""

from dataclasses import dataclass, field
from typing import Any

from edgebake.config.fields import choice, location, locations, number

MISSING: Any = "???"  # OmegaConf's, which is slow to import


@dataclass
class Model:
    kind: str = MISSING
    labels: str | None = location()


@dataclass
class WithWeights(Model):
    weights: str | None = location()
    weights_prefix: str | None = None
    allow_pickle: bool = False


@dataclass
class ZooModel(WithWeights):
    name: str = MISSING
    pretrained: bool = True
    num_classes: int | None = number(None, 0)
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class UltralyticsModel(Model):
    weights: str = location(MISSING)
    allow_pickle: bool = False
    end2end: bool | None = None


@dataclass
class TorchModel(WithWeights):
    factory: str = location(MISSING)
    kwargs: dict[str, Any] = field(default_factory=dict)
    depends: list[str] = locations()
    input_shapes: list[list[int]] = MISSING
    input_dtypes: list[str] | None = None
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    task: str | None = choice(None, "classify", "semantic", "signal")


@dataclass
class TransformersModel(Model):
    name: str = MISSING  # on the Hub, or a folder


@dataclass
class OnnxModel(Model):
    path: str = location(MISSING)
    input_shapes: list[list[int]] | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    task: str | None = choice(None, "classify", "semantic", "signal")


MODEL_SCHEMAS: dict[str, type[Model]] = {
    "timm": ZooModel,
    "torchvision": ZooModel,
    "ultralytics": UltralyticsModel,
    "transformers": TransformersModel,
    "torch": TorchModel,
    "onnx": OnnxModel,
}
