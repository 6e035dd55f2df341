"""model=torch: the user's own function builds the module, or a file holds it whole."""

import sys
from dataclasses import dataclass, field
from typing import Any, cast

from ..config.fields import location, locations
from ..config.schema import Recipe
from ..config.sections import StatedTask
from ..planner.source import require_target
from ..records.contract import Tensor
from ..records.errors import InputError, suggest
from .pytorch import WithWeights, torch_source
from .pytorch.loaded import LoadedModel, Loading, argument_names

_DTYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")
_NEEDS_SHAPES = (
    "model=torch needs model.input_shapes. Add one shape per input, such as model.input_shapes=[[1,3,32,32]]."
)


@dataclass
class TorchModel(WithWeights):
    factory: str | None = location(or_module=True)
    """A function of yours that returns the torch.nn.Module, given as file.py:function or package.module:function."""
    module: dict[str, Any] | None = None
    """A Hydra node whose _target_ builds the torch.nn.Module, as in model.module._target_=nets.Net."""
    path: str | None = location()
    """A TorchScript file, or a .pt2 file from torch.export."""
    snapshot: str | None = location()
    """The saved copy of a module that was passed to edgebake.build in Python. edgebake sets this key itself."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the function that model.factory names."""
    depends: list[str] = locations()
    """Files or folders that model.factory reads in a way that edgebake cannot trace, such as through another program.
    With them listed, the model is cached until one of them changes."""
    input_shapes: list[list[int]] | None = None
    """The shape of each input, with its batch axis, as in [[1,3,224,224]]. It is needed where the model does not fix
    them itself."""
    input_dtypes: list[str] | None = None
    """The data type of each input, as in [float32,int64]. By default, all are float32."""
    input_names: list[str] | None = None
    """The names of the inputs in the exported files. By default, they are the names of the arguments of forward()."""
    output_names: list[str] | None = None
    """The names of the outputs in the exported files. By default, they are the keys of the dict that forward() returns,
    if it returns one."""
    task: StatedTask | None = None
    """What the model does, which decides its metrics: classify, semantic (segmentation), regress, embed, or signal for
    any other tensor. By default, it is inferred from the outputs."""


def check(recipe: Recipe) -> None:
    shapes = (model := cast(TorchModel, recipe.model)).input_shapes
    given = [key for key in ("factory", "module", "path", "snapshot") if getattr(model, key)]
    if len(given) != 1:
        raise InputError(
            "model=torch needs exactly one of model.factory, model.module and model.path, and has "
            f"{' and '.join(given) or 'none'}. For a checkpoint in model.weights, set model.factory=file.py:function "
            "to a function that returns the module. For a TorchScript or .pt2 file, set model.path."
        )
    if model.kwargs and not model.factory:
        raise InputError(
            f"model.kwargs are passed to model.factory, and cannot be used with model.{given[0]}. Remove them."
        )
    if model.module:
        require_target(model.module, "model.module")
    if not model.path and shapes is None:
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
            raise InputError(
                f"model.{name} has {len(entries)} entries, but the model has {count} inputs. Give one for each input."
            )


def load(model: TorchModel, loading: Loading) -> LoadedModel:
    import torch

    from .pytorch.programs import read_program
    from .pytorch.snapshots import read_snapshot
    from .pytorch.weights import load_weights, read_state_dict, require_module_within_limit, strip_prefix
    from .pytorch.wrappers import unwrap_parts, unwrapped

    job, code = loading.job, loading.code
    initial: list[torch.Tensor] = []
    stated, maker = None, "model.module" if model.module else "model.factory"
    if model.module:
        module = code.instantiate(model.module, maker)
    elif model.snapshot:
        # The first stage checks it, and the others follow that one as their "source".
        module, initial = read_snapshot(job.inputs["snapshot"], code, check="source" not in job.inputs)
    elif model.factory:
        factory = code.function(model.factory, "factory")
        with code.running("model.factory"):
            module = factory(**model.kwargs)
    else:
        module, stated = read_program(job.inputs["path"], model.allow_pickle)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{maker} returned a {type(module).__name__}. It must return a torch.nn.Module.")
    unwrap_parts(module := unwrapped(module))
    require_module_within_limit(module)
    if path := job.inputs.get("weights"):
        state = read_state_dict(job, model)
        load_weights(module, strip_prefix(state, module, path, model.weights_prefix), path)
        initial = []
    inputs = _inputs(model, module, stated or [])
    loaded = LoadedModel(module, inputs, model.task, output_names=model.output_names)
    if "torchvision" in sys.modules:  # otherwise it cannot be one of its detectors
        from .pytorch import detectors

        if detectors.family_of(module):
            loaded = detectors.adapt(module, inputs[0], None)
    if model.snapshot:
        loaded.initial, loaded.how_to_load = initial, "Load them, or train the module, before you pass it."
    return loaded


def _inputs(model: TorchModel, module: Any, stated: list[Tensor]) -> list[Tensor]:
    """The recipe's word comes before the file's. A batch of any size becomes 1."""
    shapes = model.input_shapes or [[abs(side) for side in t.shape[:1]] + t.shape[1:] for t in stated]
    if not shapes or any(-1 in shape for shape in shapes):
        raise InputError(_NEEDS_SHAPES)
    _require_one_each(model, len(stated or shapes))
    own = [tensor.name for tensor in stated]
    if model.path and not stated:
        own = [argument.name for argument in module.forward.schema.arguments[1 : len(shapes) + 1]]
    names = model.input_names or (own if len(own) == len(shapes) else argument_names(module, len(shapes)))
    dtypes = model.input_dtypes or [tensor.dtype for tensor in stated] or ["float32"] * len(shapes)
    return [Tensor(*description) for description in zip(names, shapes, dtypes, strict=True)]


def _is_code(recipe: Recipe) -> bool:
    return not cast(TorchModel, recipe.model).path


_TOOLS = ("torch", "torchvision", "timm")
SOURCE = torch_source(
    TorchModel, load, tools=_TOOLS, optional_tools=("ultralytics",), check=check, runs_users_code=_is_code
)
