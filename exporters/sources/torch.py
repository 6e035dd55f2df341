"""model=torch: the user's own function builds the module, or a file holds it whole."""

import inspect
import sys
from dataclasses import dataclass, field
from typing import Any, cast

from ..config.fields import location, locations
from ..config.schema import Recipe
from ..config.sections import StatedTask
from ..records.contract import Tensor
from ..records.errors import InputError, suggest
from .pytorch import WithWeights, torch_source
from .pytorch.loaded import LoadedModel, Loading

_DTYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")
_NEEDS_SHAPES = (
    "model=torch needs model.input_shapes. Add one shape per input, such as model.input_shapes=[[1,3,32,32]]."
)


@dataclass
class TorchModel(WithWeights):
    factory: str | None = location(or_module=True)
    path: str | None = location()
    kwargs: dict[str, Any] = field(default_factory=dict)
    depends: list[str] = locations()
    input_shapes: list[list[int]] | None = None
    input_dtypes: list[str] | None = None
    input_names: list[str] | None = None
    output_names: list[str] | None = None
    task: StatedTask | None = None


def check(recipe: Recipe) -> None:
    shapes = (model := cast(TorchModel, recipe.model)).input_shapes
    if bool(model.factory) == bool(model.path):
        raise InputError(
            "model=torch needs model.factory, or else model.path of a TorchScript or .pt2 file. Set one of them."
        )
    if model.path and model.kwargs:
        raise InputError("model.kwargs are for model.factory, and model.path is a finished model. Drop them.")
    if model.factory and shapes is None:
        raise InputError(_NEEDS_SHAPES)
    if shapes is not None and not (shapes and all(side > 0 for shape in shapes for side in shape)):
        raise InputError(f"model.input_shapes is {shapes}. Give positive sizes for each input, such as [[1,3,32,32]].")
    if shapes:
        _require_one_each(model, len(shapes))
    for dtype in model.input_dtypes or []:
        if dtype not in _DTYPES:
            raise InputError(f"model.input_dtypes cannot hold '{dtype}'. {suggest(dtype, _DTYPES)}")
    if len(set(names := [*(model.input_names or []), *(model.output_names or [])])) != len(names):
        raise InputError("model.input_names and model.output_names repeat a name. Make each one unique.")


def _require_one_each(model: TorchModel, count: int) -> None:
    for name in ("input_shapes", "input_names", "input_dtypes"):
        if (entries := getattr(model, name)) is not None and len(entries) != count:
            raise InputError(f"model.{name} has {len(entries)} entries. Give {count}: one per input.")


def load(model: TorchModel, loading: Loading) -> LoadedModel:
    import torch

    from .pytorch.programs import read_program
    from .pytorch.weights import load_weights, read_state_dict, require_module_within_limit, strip_prefix

    job, code = loading.job, loading.code
    if model.factory:
        factory, stated = code.function(model.factory, "factory"), None
        with code.running("model.factory"):
            module = factory(**model.kwargs)
    else:
        module, stated = read_program(job.inputs["path"], model.allow_pickle)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"model.factory returned a {type(module).__name__}. It must return a torch.nn.Module.")
    require_module_within_limit(module)
    if path := job.inputs.get("weights"):
        state = read_state_dict(path, model.allow_pickle)
        load_weights(module, strip_prefix(state, module, path, model.weights_prefix), path)
    inputs = _inputs(model, module, stated or [])
    if "torchvision" in sys.modules:  # otherwise it cannot be one of its detectors
        from .pytorch import detectors

        if detectors.family_of(module):
            return detectors.adapt(module, inputs[0], None)
    return LoadedModel(module, inputs, model.task, output_names=model.output_names)


def _inputs(model: TorchModel, module: Any, stated: list[Tensor]) -> list[Tensor]:
    """The recipe's word comes before the file's. A batch of any size becomes 1."""
    shapes = model.input_shapes or [[abs(side) for side in t.shape[:1]] + t.shape[1:] for t in stated]
    if not shapes or any(-1 in shape for shape in shapes):
        raise InputError(_NEEDS_SHAPES)
    _require_one_each(model, len(stated or shapes))
    own = [tensor.name for tensor in stated]
    if model.path and not stated:
        own = [argument.name for argument in module.forward.schema.arguments[1 : len(shapes) + 1]]
    names = model.input_names or (own if len(own) == len(shapes) else _argument_names(module, len(shapes)))
    dtypes = model.input_dtypes or [tensor.dtype for tensor in stated] or ["float32"] * len(shapes)
    return [Tensor(*description) for description in zip(names, shapes, dtypes, strict=True)]


def _argument_names(module: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(module.forward).parameters.values())
    except (TypeError, ValueError):  # compiled TorchScript
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"input_{index}" for index in range(len(names), count)]


def _has_factory(recipe: Recipe) -> bool:
    return bool(cast(TorchModel, recipe.model).factory)


_TOOLS = ("torch", "torchvision", "timm")
SOURCE = torch_source(
    TorchModel, load, tools=_TOOLS, optional_tools=("ultralytics",), check=check, runs_users_code=_has_factory
)
