"""Traces a PyTorch module to an ONNX graph: for the export, and to read the ops that it ends with."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

from ...config.sections import Exporter
from ..common.last_ops import LastOps
from .loaded import LoadedModel
from .packed_sequences import PACK
from .patching import Exportable
from .stand_ins import StandIns
from .watching import Watch
from .wrappers import compilation

# The older opset comes first, since more toolchains read it. The newer one is the last that TorchScript's has.
_OPSETS = {Exporter.torchscript: (17, 20), Exporter.dynamo: (18, 20)}


@dataclass(frozen=True)
class Route:
    """One way to export a module."""

    exporter: Exporter
    opset: int

    @property
    def is_dynamo(self) -> bool:
        return self.exporter == Exporter.dynamo

    def __str__(self) -> str:
        return f"{self.exporter} with opset {self.opset}"


def routes(exporter: Exporter = Exporter.auto, opset: int | None = None) -> list[Route]:
    """The routes that these settings allow, with the quickest first."""
    chosen = [each for each in _OPSETS if exporter in (each, Exporter.auto)]
    return [Route(each, number) for each in chosen for number in ([opset] if opset else _OPSETS[each])]


def to_onnx(
    module: Exportable,
    example: tuple[torch.Tensor, ...],
    input_names: list[str],
    output_names: list[str],
    route: Route,
    **options: Any,
) -> onnx.ModelProto:
    """Exports the module. The options are those of `torch.onnx.export`."""
    options |= {"input_names": input_names, "output_names": output_names, "opset_version": route.opset}
    with torch.no_grad(), _without_fused_attention():
        with Watch(module.wrapped) as watch:  # this also fills what the model caches, so that is traced as constant
            module(*(x.clone() for x in example))
        example = tuple(x.clone() for x in example)
        needs_stand_ins = watch.has_complex_numbers or watch.functions.keys() & {PACK, "hamming_window"}
        with StandIns(route.is_dynamo) if needs_stand_ins else contextlib.nullcontext():
            if route.is_dynamo:
                with compilation("default"):
                    return torch.onnx.export(module, example, dynamo=True, verbose=False, **options).model_proto
            # The exporter's own tracer cannot enter compiled parts, and this one can.
            has_script = any(isinstance(part, torch.jit.ScriptModule) for part in module.modules())
            traced = torch.jit.trace(module, example, check_trace=False) if has_script else module
            torch.onnx.export(traced, example, file := io.BytesIO(), dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def last_ops_of(loaded: LoadedModel, example: list[np.ndarray], output_names: list[str]) -> LastOps | None:
    """None if neither exporter takes the module. Its export then fails too, and says why."""
    tensors, input_names = loaded.tensors(example), [tensor.name for tensor in loaded.inputs]
    given = {name: tensor.numpy().copy() for name, tensor in zip(input_names, tensors, strict=True)}
    for route in (route for route in routes() if route != Route(Exporter.dynamo, 18)):  # any opset will do here
        try:
            module = Exportable(loaded.exportable_copy(), loaded.select).eval()
            model = to_onnx(module, tensors, input_names, output_names, route)
            return LastOps(model, [given[value.name] for value in model.graph.input])
        except Exception as error:  # the exporters and ONNX Runtime raise errors of many types
            print(f"The model's last ops cannot be read through {route}: {str(error)[:400]}")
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
