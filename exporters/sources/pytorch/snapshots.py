"""A live module as a file, from which a worker makes it again. The file holds what it computed, to check that."""

import contextlib
import copyreg
import inspect
import io
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import cloudpickle
import torch
from torch.ao.nn import quantized

from ...data.batches import as_array, split_item
from ...engine.dependencies.callers import Author, Authors
from ...engine.dependencies.libraries import search_path
from ...engine.user_code import UserCode
from ...patches.shims import repeatable_pickles
from ...records.contract import Tensor
from ...records.errors import InputError
from .inference_form import deep_copy, set_inference_mode
from .probes import Sample, are_close, choose_samples, fingerprints, outputs_of
from .reparametrizations import fold_weights, plain_key
from .wrappers import unwrapped

_INTEGER_CONVOLUTIONS = (
    *(quantized.Conv1d, quantized.Conv2d, quantized.Conv3d),
    *(quantized.ConvTranspose1d, quantized.ConvTranspose2d, quantized.ConvTranspose3d),
)
_OTHER_WAY = (
    "Instead of passing the module, set model.factory or model.module to the code that builds it, and model.weights to "
    "its checkpoint."
)


def given_module(module: Any) -> torch.nn.Module:
    """The module that the caller means: the one inside the wrappers of training."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"The argument model= is a {type(module).__name__}. Pass a torch.nn.Module.")
    return unwrapped(module)


def private_copy(module: torch.nn.Module) -> torch.nn.Module:
    """A copy on the CPU, in float32 and in eval mode, which can be run without changing the caller's module."""
    try:
        copied = deep_copy(module)
    except Exception as error:
        raise InputError(f"Cannot copy the module: {error}. {_OTHER_WAY}") from error
    if not isinstance(module, torch.jit.ScriptModule):
        _require_same_settings(module, copied)
        _require_independent(module, copied)
    set_inference_mode(copied)
    fold_weights(copied)  # a parametrized module cannot be pickled
    return copied


def _require_same_settings(module: torch.nn.Module, copied: torch.nn.Module) -> None:
    """A class decides for itself what its copies and pickles keep."""
    for part, other in zip(module.modules(), copied.modules(), strict=False):
        if isinstance(part, torch.fx.GraphModule):  # its settings are written into its graph
            continue
        for name, value in vars(part).items():
            is_setting = isinstance(value, int | float | str) and not name.startswith("_")
            if is_setting and repr(getattr(other, name, None)) != repr(value):
                raise InputError(f"A copy of the module loses {type(part).__name__}.{name}. {_OTHER_WAY}")


def _require_independent(module: torch.nn.Module, copied: torch.nn.Module) -> None:
    """Functions are not copied, so one that stands in for a method, or a hook, may still call the caller's module.

    That is harmless only if the caller's module is already what the copy is about to become.
    """
    parts, own = list(module.modules()), set(map(id, copied.modules()))
    is_ready = not any(part.training for part in parts) and all(
        t.is_cpu and (t.dtype == torch.float32 or not t.is_floating_point())
        for t in (*module.parameters(), *module.buffers())
    )
    if not is_ready and (own | _modules_reached(copied)) & set(map(id, parts)):
        raise InputError(
            "A hook or a replaced method still calls the module that was passed, so a copy cannot be put in eval mode "
            "without changing it. Call module.eval().cpu().float() first."
        )


def _modules_reached(module: torch.nn.Module) -> set[int]:
    """The ids of all that a pickle of it would hold."""
    reached = set()

    class Walker(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> str | None:
            if isinstance(value, torch.nn.Module):
                reached.add(id(value))
            return "left out" if isinstance(value, torch.Tensor) else None

    with contextlib.suppress(Exception):  # writing the snapshot fails with the reason
        Walker(io.BytesIO()).dump(module)
    return reached


def input_names(module: torch.nn.Module, item: Any = None) -> list[str]:
    """The arguments of `forward` that have no default, and those after them that the item names."""
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name for argument in module.forward.schema.arguments[1:] if not argument.has_default_value()]
    names, keys = list[str](), item.keys() if hasattr(item, "keys") else ()
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            break
        if (
            names
            and parameter.default is not parameter.empty
            and (parameter.name not in keys or "label" in parameter.name)
        ):
            break
        names.append(parameter.name)
    return names or ["input_0"]


def find_inputs(module: torch.nn.Module, item: Any, is_batch: bool | None, where: str) -> list[Tensor]:
    """From the first item of the data. Where it is not known whether that is a batch, the module is asked."""
    names = input_names(module, item)
    given, label = split_item(item, names, where)
    arrays = [as_array(value, where) for value in given]
    if is_batch is None and (
        arrays[0].ndim < 2
        or (label is not None and getattr(label, "shape", ()) == () and not isinstance(label, list | tuple | dict))
    ):
        is_batch = False
    problem = ""
    for batched in (True, False) if is_batch is None else (is_batch,):
        shapes = [[1, *array.shape[batched:]] for array in arrays]
        kinds = ["float32" if array.dtype.kind == "f" else array.dtype.name for array in arrays]
        inputs = [Tensor(*description) for description in zip(names, shapes, kinds, strict=True)]
        try:
            outputs = outputs_of(module, inputs)
        except Exception as error:
            reason = " ".join(str(error).split())[:200].rstrip(".")
            problem = problem or f"On {kinds[0]} {shapes}, it raises {type(error).__name__}: {reason}."
            continue
        if not batched or is_batch or not outputs or outputs[0].shape[:1] == (1,):
            return inputs
    raise InputError(
        f"Cannot tell the module's inputs from {where}. {problem} Set their shapes, as in "
        "model.input_shapes=[[1,3,224,224]]."
    )


def write_snapshot(
    module: torch.nn.Module,
    inputs: list[Tensor],
    path: Path,
    samples: Iterable[Sample] = (),
    initial: Sequence[str] = (),
) -> None:
    """`initial` names the weights that have their initial values."""
    content = module, (chosen := choose_samples(samples))
    try:
        pickled = _pickled(content)
    except Exception as error:
        raise InputError(f"Cannot pickle the module: {error}. {_OTHER_WAY}") from error
    try:
        outputs = list(fingerprints(module, inputs, chosen))
    except InputError:
        raise
    except Exception as error:
        shapes = [tensor.shape for tensor in inputs]
        raise InputError(
            f"On inputs of the shape {shapes}, the module raises {type(error).__name__}: {error}"
        ) from error
    folders = [str(Path(folder).absolute()) for folder in sys.path if folder not in search_path()]
    header = {
        "folders": list(dict.fromkeys(folders)),
        "inputs": [[t.name, t.shape, t.dtype] for t in inputs],
        "outputs": outputs,
        "threads": torch.get_num_threads(),
        "initial": [plain_key(name.replace("_orig_mod.", "")) for name in initial],
    }
    path.write_bytes(json.dumps(header).encode() + b"\n" + pickled)


def _pickled(content: tuple[torch.nn.Module, object]) -> bytes:
    """The user's classes and functions go in whole, with their globals as they are now. Libraries are imported again.

    If one of those globals cannot be pickled, the user's files are imported again too.
    """

    def save() -> bytes:
        with mock.patch.dict(copyreg.dispatch_table, reducers):
            torch.save(content, pickled := io.BytesIO(), pickle_module=repeatable_pickles.pickle_module())
        return pickled.getvalue()

    reducers = {type(part): _reduced for part in content[0].modules() if isinstance(part, _INTEGER_CONVOLUTIONS)}
    authors, registered = Authors(), cloudpickle.list_registry_pickle_by_value()
    with contextlib.suppress(Exception), contextlib.ExitStack() as undo:
        for name, module in sys.modules.copy().items():
            file = vars(module).get("__file__") if type(module) is ModuleType and module.__name__ == name else None
            if file and file.endswith(".py") and name not in registered and authors.of(file) is Author.USER:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return save()
    return save()


def _reduced(layer: torch.nn.Module) -> tuple[object, ...]:
    """Says how to unpickle an integer convolution. On its own, that comes back without a module's attributes."""
    return _blank_module, (type(layer),), layer.__getstate__()


def _blank_module(kind: type[torch.nn.Module]) -> torch.nn.Module:
    torch.nn.Module.__init__(module := object.__new__(kind))
    return module


def read_snapshot(path: Path, code: UserCode, check: bool) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """The module, and its weights that have their initial values. With `check`, it has to compute what it did."""
    line, _, pickled = path.read_bytes().partition(b"\n")
    with code.running("Rebuilding the module in a worker process"), contextlib.ExitStack() as undo:
        header = json.loads(line)
        code.search(header["folders"])
        module, samples = torch.load(io.BytesIO(pickled), map_location="cpu", weights_only=False)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(header["threads"])  # another number would add up in another order
        inputs = [Tensor(*entry) for entry in header["inputs"]]
        if check and not all(map(are_close, header["outputs"], fingerprints(deep_copy(module), inputs, samples))):
            raise InputError(
                "Rebuilt in a worker process, the module computes other outputs than the one that was passed. The "
                "likely cause is a global setting or a monkey patch in your process, or a source file that has changed "
                f"since you imported it. {_OTHER_WAY}"
            )
    return module, [weight for name, weight in module.named_parameters() if plain_key(name) in header["initial"]]
