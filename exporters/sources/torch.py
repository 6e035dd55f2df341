"""model=torch: the user's own function builds the module."""

import inspect
import sys
from dataclasses import dataclass, field
from typing import Any, cast

from ..config.fields import MISSING, location, locations
from ..config.schema import Recipe
from ..config.sections import StatedTask
from ..records.contract import Tensor
from ..records.errors import InputError, suggest
from .pytorch import WithWeights, torch_source
from .pytorch.loaded import LoadedModel, Loading

_DTYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass
class TorchModel(WithWeights):
    factory: str = location(MISSING, or_module=True)
    kwargs: dict[str, Any] = field(default_factory=dict)
    depends: list[str] = locations()
    input_shapes: list[list[int]] = MISSING
    input_dtypes: list[str] | None = None
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    task: StatedTask | None = None


def check(recipe: Recipe) -> None:
    shapes = (model := cast(TorchModel, recipe.model)).input_shapes
    if not shapes or not all(side > 0 for shape in shapes for side in shape):
        raise InputError(f"model.input_shapes is {shapes}. Give positive sizes for each input, such as [[1,3,32,32]].")
    for name, entries in (("input_names", model.input_names), ("input_dtypes", model.input_dtypes)):
        if entries is not None and len(entries) != len(shapes):
            raise InputError(f"model.{name} has {len(entries)} entries. Give {len(shapes)}: one per input shape.")
    for dtype in model.input_dtypes or []:
        if dtype not in _DTYPES:
            raise InputError(f"model.input_dtypes cannot hold '{dtype}'. {suggest(dtype, _DTYPES)}")
    if len(set(names := [*(model.input_names or []), *(model.output_names or [])])) != len(names):
        raise InputError("model.input_names and model.output_names repeat a name. Make each one unique.")


def load(model: TorchModel, loading: Loading) -> LoadedModel:
    import torch

    from .pytorch.weights import load_weights, read_state_dict, strip_prefix

    job, code = loading.job, loading.code
    factory = code.function(model.factory, "factory")
    with code.running("model.factory"):
        module = factory(**model.kwargs)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"model.factory returned a {type(module).__name__}. It must return a torch.nn.Module.")
    if path := job.inputs.get("weights"):
        state = read_state_dict(path, model.allow_pickle)
        load_weights(module, strip_prefix(state, module, path, model.weights_prefix), path)
    shapes = model.input_shapes
    names = model.input_names or _argument_names(module, len(shapes))
    dtypes = model.input_dtypes or ["float32"] * len(shapes)
    inputs = [Tensor(*description) for description in zip(names, shapes, dtypes, strict=True)]
    if "torchvision" in sys.modules:  # otherwise it cannot be one of its detectors
        from .pytorch import detectors

        if detectors.family_of(module):
            return detectors.adapt(module, inputs[0], None)
    return LoadedModel(module, inputs, model.task, output_names=model.output_names)


def _argument_names(module: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):  # compiled TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]


_TOOLS = ("torch", "torchvision", "timm")
SOURCE = torch_source(TorchModel, load, tools=_TOOLS, optional_tools=("ultralytics",), check=check)
