"""A live module as a file, from which a worker makes it again. The file holds what it computed, to check that."""

import copy
import inspect
import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...data.batches import as_array, split_item
from ...data.preprocessing import noise
from ...engine.dependencies.libraries import search_path
from ...engine.user_code import UserCode
from ...patches.shims import repeatable_pickles
from ...records.contract import Tensor
from ...records.errors import InputError
from .loaded import flatten

_OTHER_WAY = "Name the code that builds it with model.factory= or model.module, and its weights with model.weights=."


def private_copy(module: Any) -> torch.nn.Module:
    """On the CPU, in float32 and in eval mode, without the wrappers of training."""
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"model= is a {type(module).__name__}. Pass a torch.nn.Module.")
    parallel = torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
    while (
        inner := module.module if isinstance(module, parallel) else dict(module.named_children()).get("_orig_mod")
    ) is not None:
        module = inner
    # deepcopy refuses a tensor that was computed from a parameter, as weight_norm keeps one, and would copy gradients.
    loose = [value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor)]
    try:
        return copy.deepcopy(module, {id(value): value.detach().cpu().clone() for value in loose}).cpu().float().eval()
    except Exception as error:
        raise InputError(f"Cannot copy the module: {error}. {_OTHER_WAY}") from error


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
            outputs = _outputs(module, inputs)
        except Exception as error:
            reason = " ".join(str(error).split())[:200].rstrip(".")
            problem = problem or f"On {kinds[0]} {shapes}, it raises {type(error).__name__}: {reason}."
            continue
        if not batched or is_batch or not outputs or outputs[0].shape[:1] == (1,):
            return inputs
    raise InputError(f"Cannot tell the module's inputs from {where}. {problem} Give model.input_shapes=[[1,...]].")


def write_snapshot(module: torch.nn.Module, inputs: list[Tensor], path: Path) -> None:
    """Classes of a script or a notebook go in whole. Others are imported again, from where this process has them."""
    pickled = io.BytesIO()
    try:
        torch.save(module, pickled, pickle_module=repeatable_pickles.pickle_module())
    except Exception as error:
        raise InputError(f"Cannot pickle the module: {error}. {_OTHER_WAY}") from error
    try:
        sums = _fingerprint(_outputs(module, inputs))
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
        "outputs": sums,
    }
    path.write_bytes(json.dumps(header).encode() + b"\n" + pickled.getvalue())


def read_snapshot(path: Path, code: UserCode) -> torch.nn.Module:
    line, _, pickled = path.read_bytes().partition(b"\n")
    with code.running("Making the module again in a worker"):
        header = json.loads(line)
        code.search(header["folders"])
        module = torch.load(io.BytesIO(pickled), map_location="cpu", weights_only=False)
        found = _fingerprint(_outputs(copy.deepcopy(module), [Tensor(*entry) for entry in header["inputs"]]))
    if len(found) != len(header["outputs"]) or not all(map(_is_close, header["outputs"], found)):
        raise InputError(
            "Made again in a worker, the module computes other outputs than the one that was passed. Its source file "
            "may have changed since it was imported, or its class been patched. Restart Python, or save the change."
        )
    return module


def _outputs(module: torch.nn.Module, inputs: list[Tensor]) -> list[np.ndarray]:
    with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(0)
        return [tensor.numpy() for _, tensor in flatten(module(*map(torch.from_numpy, noise(inputs, seed=0))))]


def _fingerprint(outputs: list[np.ndarray]) -> list[list[float]]:
    return [np.nan_to_num(output.ravel()[:: output.size // 251 + 1]).astype(float).tolist() for output in outputs]


def _is_close(want: list[float], have: list[float]) -> bool:
    return len(want) == len(have) and np.allclose(have, want, rtol=0, atol=1e-3 * np.abs(want).max(initial=0))
