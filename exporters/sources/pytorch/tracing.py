"""Traces a PyTorch module to an ONNX graph: for the export, and to read the ops that it ends with."""

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import onnx
import torch

from ..common.last_ops import LastOps
from .loaded import LoadedModel
from .patching import Exportable


def write_onnx(
    module: torch.nn.Module,
    example: tuple[torch.Tensor, ...],
    file: str | IO[bytes],
    input_names: list[str],
    output_names: list[str],
    dynamo: bool,
    opset: int | None = None,
    **options: Any,
) -> None:
    with torch.no_grad(), _without_fused_attention():
        module(*example)  # fills whatever the model caches on its first call, so that is traced as constant
        # The exporter's own tracer cannot enter compiled parts, and this one can.
        has_script = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
        torch.onnx.export(
            torch.jit.trace(module, example, check_trace=False) if has_script and not dynamo else module,
            example,
            file,
            input_names=input_names,
            output_names=output_names,
            opset_version=opset or (18 if dynamo else 17),
            dynamo=dynamo,
            external_data=False,
            **options,
        )


def last_ops_of(loaded: LoadedModel, example: list[np.ndarray], output_names: list[str]) -> LastOps | None:
    """None if neither exporter takes the module. Its export then fails too, and says why."""
    tensors, input_names = loaded.tensors(example), [tensor.name for tensor in loaded.inputs]
    given = {name: tensor.numpy().copy() for name, tensor in zip(input_names, tensors, strict=True)}
    for dynamo, opset in ((False, None), (False, 20), (True, None)):
        try:
            module = Exportable(loaded.exportable_copy(), loaded.select).eval()
            write_onnx(module, tensors, file := io.BytesIO(), input_names, output_names, dynamo, opset)
            model = onnx.load_from_string(file.getvalue())
            return LastOps(model, [given[value.name] for value in model.graph.input])
        except Exception as error:  # the exporters and ONNX Runtime raise errors of many types
            print(f"The model's last ops cannot be read with {dynamo=} and {opset=}: {error}")
    return None


@contextlib.contextmanager
def _without_fused_attention() -> Iterator[None]:
    """In inference, PyTorch's transformer layers run as one fused op, which ONNX does not have."""
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)
