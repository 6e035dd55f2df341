"""The table of the ops that are written out, and how a node's operands and attributes reach them."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from ...onnx.lengths import DOMAIN
from . import (
    activations,
    arithmetic,
    convolutions,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    signals,
    suppression,
)
from .tensors import LaidOut, constant

Step = Callable[..., Any]  # from a node's operands to its result, or a list of them

_COMPUTING = activations.OPS | arithmetic.OPS | reductions.OPS
_FAMILIES = convolutions, indexing, movement, normalization, pooling, products, quantized, recurrent, resizing
OPS = _COMPUTING | {name: op for family in (*_FAMILIES, sampling, signals) for name, op in family.OPS.items()}
OPS["DynamicSlice"] = OPS["Slice"]  # its name before opset 10
_DOMAINS = {
    "": OPS,
    "ai.onnx": OPS,
    "com.microsoft": quantized.ONNX_RUNTIME_OPS | {name: OPS[name] for name in ("Gelu", "GridSample")},
    DOMAIN: suppression.OPS,
}
_KEEPING_VALUES = {"Flatten", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}

# The attributes that later opsets made operands, in the order of those.
_FORMER_ATTRIBUTES = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    "Upsample": ("scales",),
}


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def written_out(node: onnx.NodeProto, opset: int) -> Step | None:
    if not (function := _DOMAINS.get(node.domain, {}).get(node.op_type)):
        return None
    attributes = attributes_of(node)
    former = [attributes.pop(name, None) for name in _FORMER_ATTRIBUTES.get(node.op_type, ())]
    further = [None if value is None else LaidOut.of(np.asarray(value)) for value in former]
    further = further if any(further) else []
    signature = inspect.signature(function)
    context = {"opset": opset, "output_count": len(node.output)}
    attributes |= {name: value for name, value in context.items() if name in signature.parameters}

    def step(*given: Any) -> Any:
        operands = [_in_float32(x) for x in (*given, *further)]
        try:
            signature.bind(*operands, **attributes)
        except TypeError as error:
            raise NotImplementedError(f"this form of the op is not converted ({error})") from error
        if node.op_type in _KEEPING_VALUES and len(node.output) == 1 and isinstance(given[0], quantized.OnGrid):
            return given[0].moved(lambda x: as_list(function(x, *operands[1:], **attributes))[0])
        if (
            node.op_type == "Clip"
            and isinstance(given[0], quantized.OnGrid)
            and all(x.is_constant for x in operands[1:] if x)
        ):
            return given[0].clipped(*operands[1:])
        if node.op_type in _COMPUTING and (narrow := next(filter(_is_narrow, operands), None)):
            # TFLite takes 8 and 16 bits for quantized numbers. Casting back wraps round, as ONNX does.
            results = as_list(function(*(x.cast(np.int32) if _is_narrow(x) else x for x in operands), **attributes))
            return [y.cast(narrow.dtype) if y.dtype == np.int32 else y for y in results]
        return function(*operands, **attributes)

    return step


def as_list(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def _in_float32(x: Any) -> Any:
    return x.cast(np.float32) if isinstance(x, LaidOut) and x.dtype.kind == "f" else x


def _is_narrow(x: LaidOut | None) -> bool:
    return x is not None and x.dtype.kind in "iu" and x.dtype.itemsize < 4


def without_elements(x: Any) -> Any:
    """A tensor with no elements is known beforehand, and few kernels take one."""
    return constant(np.zeros(x.shape), x.dtype) if isinstance(x, LaidOut) and not x.size else x
