"""What the families of PyTorch models share. Each needs only a function that loads its model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...config.fields import location
from ...config.sections import Exporter, ModelSettings
from ...engine.stage import Job, stage
from ...evaluation.stages import MEASURED
from ...planner.heads import Head
from ...planner.source import ModelSpec, Source
from ...records.contract import TOKENIZER
from .loaded import LoadedModel, Loading


@dataclass
class WithWeights(ModelSettings):
    weights: str | None = location()
    """The file of trained weights to load: a checkpoint, a state dict or a safetensors file."""
    weights_prefix: str | None = None
    """The prefix of the model's tensor names in model.weights, such as ema. It is needed only if the file holds the
    model more than once."""
    ema: bool | None = None
    """Whether to load the checkpoint's EMA (exponential moving average) weights, if it has those as well as the
    ordinary ones."""
    allow_pickle: bool = False
    """Load model.weights even if that runs Python code pickled in the file. Set it only for a file that you trust."""


@stage("", f"contract.json {TOKENIZER}?", "torch", ("onnx", "onnxruntime", "onnxscript"))
def describe(job: Job, model: ModelSpec) -> None:
    from . import original

    original.describe(job, model)


@stage("contract source samples index", "outputs.bin predictions.bin kept.bin", "torch")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from . import original

    original.reference(job, model, count)


@stage("contract source samples index outputs", "rounding.json", "torch")
def rounding(job: Job, model: ModelSpec, count: int) -> None:
    from . import original

    original.rounding(job, model, count)


@stage("contract source plugin/*", "model.onnx contract.json", "torch", ("onnx", "onnxruntime", "onnxscript"))
def export(
    job: Job, model: ModelSpec, head: Head, exporter: Exporter, opset: int | None, axes: dict[str, dict[str, str]]
) -> None:
    from . import exporting

    exporting.export(job, model, head, exporter, opset, axes)


@stage("contract source samples index outputs plugin/*", MEASURED, "torch")
def measure_patched(job: Job, model: ModelSpec, head: Head, count: int) -> None:
    from . import exporting

    exporting.measure_patched(job, model, head, count)


def torch_source(settings: type[ModelSettings], load: Callable[[Any, Loading], LoadedModel], **rest: Any) -> Source:
    """`load` takes the settings. The rest are fields of the Source."""
    stages: Any = {s.run.__name__: s for s in (describe, reference, rounding, export, measure_patched)}
    source = Source(settings=settings, load=load, **stages, **rest)
    return replace(source, tools=(*source.tools, "safetensors"))
