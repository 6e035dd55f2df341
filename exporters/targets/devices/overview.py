"""Any .tflite file as plain JSON: its I/O, its ops, and how it fits a device."""

import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...compiler.tflite.flatbuffer import Graph
from ...compiler.tflite.requirements import min_runtime
from ...records.devices import Analysis
from ...records.errors import InputError
from ..edgetpu import analysis as edgetpu
from ..edgetpu.compiled import is_compiled
from . import mobile_gpu
from .analysis import has_open_shape

ANALYSERS: dict[str, Callable[[Graph], Analysis]] = {"edgetpu": edgetpu.analyse, "mobile_gpu": mobile_gpu.analyse}


def inspect_file(path: Path, target: str | None = None) -> dict[str, Any]:
    """With no target there is no device to fit, unless the file was compiled for the Edge TPU."""
    graph = Graph.read(path)
    try:
        target = target or ("edgetpu" if is_compiled(graph) else None)
        no_device: dict[str, object] = {"target": None, "ops_total": len(graph.ops), "ops_mapped": None, "blockers": []}
        return {
            "inputs": [_tensor(graph, tensor) for tensor in graph.main.inputs],
            "outputs": [_tensor(graph, tensor) for tensor in graph.main.outputs],
            "ops": dict(sorted(Counter(map(graph.op_name, graph.ops)).items())),
            "graph": {"min_runtime": min_runtime(graph)},
            **(ANALYSERS[target](graph) if target else no_device),
        }
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
        # A flatbuffer can parse and still name tensors, options or buffers that it does not have.
        raise InputError(f"{path} is not a consistent TFLite model ({error}). Build or download it again.") from error


def _tensor(graph: Graph, tensor: int) -> dict[str, object]:
    scales, entry = graph.scales(tensor), graph.tensors[tensor]
    quantized = scales.size == 1 and abs(scales[0]) < float("inf")
    return {
        "name": graph.name(tensor),
        "shape": [int(size) for size in entry.shapeSignature] if has_open_shape(graph, tensor) else graph.shape(tensor),
        "dtype": graph.dtype(tensor),
        "scale": float(scales[0]) if quantized else None,
        "zero_point": graph.zero_point(tensor) if quantized and entry.quantization.zeroPoint is not None else None,
    }
