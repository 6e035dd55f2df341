"""Any .tflite file as plain JSON: its I/O, its ops, and how it fits a device."""

import math
import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...compiler.ir.graph import Graph
from ...compiler.ir.values import Value
from ...compiler.tflite.reader import read
from ...compiler.tflite.runtimes import min_runtime
from ...records.devices import Analysis
from ...records.errors import InputError
from ..edgetpu import analysis as edgetpu
from ..edgetpu.compiled import is_compiled
from ..qnn import support as qnn
from ..rknn import support as rknn
from . import mobile_gpu
from .shapes import shape_signature

ANALYSERS: dict[str, Callable[[Graph], Analysis]] = {
    "edgetpu": edgetpu.analyse,
    "mobile_gpu": mobile_gpu.analyse,
    "qnn": qnn.analyse,
    "rknn": rknn.analyse,
}


def inspect_file(path: Path, target: str | None = None) -> dict[str, Any]:
    """With no target there is no device to fit, unless the file was compiled for the Edge TPU."""
    graph = read(path)
    try:
        target = target or ("edgetpu" if is_compiled(graph) else None)
        no_device: dict[str, object] = {"target": None, "ops_total": len(graph.ops), "ops_mapped": None, "blockers": []}
        return {
            "inputs": list(map(_tensor, graph.inputs)),
            "outputs": list(map(_tensor, graph.outputs)),
            "ops": dict(sorted(Counter(op.name for op in graph.ops).items())),
            "graph": {"min_runtime": min_runtime(graph, as_declared=True)},
            **(ANALYSERS[target](graph) if target else no_device),
        }
    except (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError, struct.error) as error:
        # A flatbuffer can parse and still have ops that lack operands, or whose shapes make no sense.
        raise InputError(f"{path} is not a consistent TFLite model ({error}). Build or download it again.") from error


def _tensor(value: Value) -> dict[str, object]:
    found = value.quantization
    single = found if found and not found.is_per_channel and math.isfinite(found.scale) else None
    return {
        "name": value.name,
        "shape": shape_signature(value),
        "dtype": str(value.dtype),
        "scale": single.scale if single else None,
        "zero_point": single.zero_point if single else None,
    }
