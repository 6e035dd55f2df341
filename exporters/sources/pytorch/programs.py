"""Models that were saved whole: TorchScript files, and torch.export's .pt2 programs."""

import importlib
import os
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from unittest import mock

import torch

from ...data.preprocessing import noise
from ...records.contract import Tensor
from ...records.errors import InputError
from .inference_form import plain_copy, training_flags
from .integer_kernels import exact_kernels_for

# A file loads only once its ops are registered. These modules register those of each namespace.
_REGISTERING = {b"quantized_decomposed": "torch.ao.quantization.quantize_fx", b"torchvision": "torchvision"}


def read_program(path: Path, allow_pickle: bool) -> tuple[torch.nn.Module, list[Tensor] | None]:
    """The module, and the inputs that the file states, with -1 for an axis of any size. Its content tells its kind."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {PurePosixPath(name).name for name in archive.namelist()}
            code = b"".join(archive.read(name) for name in archive.namelist() if name.endswith((".json", ".py")))
    except zipfile.BadZipFile:
        names = set()
    if not names & {"constants.pkl", "archive_format", "serialized_exported_program.json"}:
        raise InputError(
            f"{path} is not a whole TorchScript file or .pt2 program. If it is a checkpoint or a state dict, give it "
            "as model.weights in place of model.path, and set model.factory=file.py:function to a function that builds "
            "the model. If Ultralytics trained it, use model=ultralytics with model.weights."
        )
    for namespace, module in _REGISTERING.items():
        if namespace in code:
            importlib.import_module(module)
    try:
        if "constants.pkl" in names:
            with exact_kernels_for(code.decode(errors="replace")):
                return torch.jit.load(path, map_location="cpu"), None
        guard = {} if allow_pickle else {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
        with path.open("rb") as file, mock.patch.dict(os.environ, guard):
            program = torch.export.load(file)
    except Exception as error:
        reason = " ".join(str(error).split())[:240]
        raise InputError(
            f"PyTorch {torch.__version__} cannot load {path}: {reason} Save it again from the CPU, with this version "
            "of PyTorch."
        ) from error
    _refuse_training(program, path)
    return _Exported(program), _inputs(program, path)


def is_exported(module: torch.nn.Module) -> bool:
    """Whether torch.export made the module, as in PT2E training. Such a module cannot be pickled."""
    nodes = module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ()
    return any(node.op == "call_function" and str(node.target).startswith("aten.") for node in nodes)


def write_program(module: torch.nn.Module, inputs: list[Tensor], path: Path) -> None:
    """Saves such a module, which is in inference mode, as a .pt2 program."""
    try:
        program = torch.export.export(plain_copy(module), tuple(map(torch.tensor, noise(inputs, 0))))
    except InputError:
        raise
    except Exception as error:
        shapes, reason = [tensor.shape for tensor in inputs], " ".join(str(error).split())[:240].rstrip(".")
        raise InputError(
            f"The exported module does not take inputs of the shape {shapes}: {reason}. Set model.input_shapes to "
            "those that it was exported with."
        ) from error
    with path.open("wb") as file:
        torch.export.save(program, file)


class _Exported(torch.nn.Module):
    """Takes the program's tensors in a row, however they were nested or named when it was exported."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.program, self._nesting = program.module(), program.call_spec.in_spec

    def forward(self, *inputs: torch.Tensor) -> Any:
        arguments, named = self._nesting.unflatten(inputs)
        return self.program(*arguments, **named)

    def train(self, mode: bool = True) -> "_Exported":
        self.training = mode  # the program's own mode is fixed, and it refuses to be told another
        return self


def _inputs(program: Any, path: Path) -> list[Tensor]:
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    inputs = []
    for name in program.graph_signature.user_inputs:
        if not isinstance(example := examples.get(name), torch.Tensor):
            raise InputError(f"{path} takes {name!r}, which is not a tensor. Export a module that takes only tensors.")
        shape = [side if isinstance(side, int) else -1 for side in example.shape]
        dtype = "float32" if example.is_floating_point() else str(example.dtype).removeprefix("torch.")
        inputs.append(Tensor(name, shape, dtype))
    return inputs


def _refuse_training(program: Any, path: Path) -> None:
    """eval() cannot be called afterwards, so its dropout and batch statistics would be built into every artifact."""
    for node, _, _ in training_flags(program.graph_module):
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        where = f"{node.name} in the module {paths[-1]}" if paths else node.name
        raise InputError(f"{path} was exported in training mode ({where}). Call eval(), and export it again.")
