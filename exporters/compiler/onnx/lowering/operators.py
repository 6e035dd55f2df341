"""The table of the ops that are written out, and how a node's operands and attributes reach them."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from ..lengths import DOMAIN
from . import (
    activations,
    arithmetic,
    convolutions,
    indexing,
    movement,
    normalization,
    open_forms,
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
from .quantized import QuantizedTensor
from .size_arithmetic import folded_sizes
from .tensors import Item, LaidOut, Step, as_tensor

_COMPUTING: dict[str, Step] = {**activations.OPS, **arithmetic.OPS, **reductions.OPS}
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


def attributes_of(node: onnx.NodeProto) -> dict[str, object]:
    """The node's attributes by name."""
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def step_for(node: onnx.NodeProto, operands: Sequence[Item | None]) -> Step | None:
    """What writes out the node's op for these operands, if a table has it."""
    table = _DOMAINS.get(node.domain, {})
    if table is OPS and node.op_type in open_forms.OPS and any(map(open_forms.has_open_sizes, operands)):
        return open_forms.OPS[node.op_type]
    return table.get(node.op_type)


def write_out(function: Step, node: onnx.NodeProto, opset: int, given: Sequence[Item | None]) -> list[Item]:
    """Appends the ops for a node that is in the table. Raises NotImplementedError for a form of it that is not."""
    attributes = attributes_of(node)
    former = [attributes.pop(name, None) for name in _FORMER_ATTRIBUTES.get(node.op_type, ())]
    further = [None if value is None else LaidOut.of(np.asarray(value)) for value in former]
    operands = [*map(_in_float32, given), *map(_in_float32, further if any(further) else ())]
    signature, context = inspect.signature(function), {"opset": opset, "output_count": len(node.output)}
    attributes |= {name: value for name, value in context.items() if name in signature.parameters}
    try:
        signature.bind(*operands, **attributes)
    except TypeError as error:
        raise NotImplementedError(f"this form of the op is not converted ({error})") from error

    def call(*arguments: Item | None) -> list[Item]:
        results = function(*arguments, **attributes)
        return list(results) if isinstance(results, Sequence) else [results]

    if sizes := folded_sizes(node.op_type, operands, attributes, call):
        return sizes
    if operands and isinstance(x := operands[0], QuantizedTensor):
        if node.op_type in _KEEPING_VALUES and len(node.output) == 1:
            return [x.moved(lambda each: as_tensor(call(each, *operands[1:])[0]))]
        if node.op_type == "Clip" and all(as_tensor(limit).is_constant for limit in operands[1:] if limit):
            return [x.clipped(*(as_tensor(limit).constant.item() if limit else None for limit in operands[1:]))]
    return _in_32_bits(call, operands) if node.op_type in _COMPUTING else call(*operands)


def _in_float32(x: Item | None) -> Item | None:
    return x.cast(np.float32) if isinstance(x, LaidOut) and x.is_float else x


def _in_32_bits(call: Callable[..., list[Item]], operands: list[Item | None]) -> list[Item]:
    """TFLite takes integers of 8 and 16 bits for quantized numbers. Casting back wraps round, as ONNX does."""
    narrow = [x for x in operands if isinstance(x, LaidOut) and x.dtype.kind in "iu" and x.dtype.itemsize < 4]
    results = map(as_tensor, call(*(as_tensor(x).cast(np.int32) if x in narrow else x for x in operands)))
    return [y.cast(narrow[0].dtype) if narrow and y.dtype == np.int32 else y for y in results]
