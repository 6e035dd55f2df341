"""How the graph's names, types and attributes are spelled in LiteRT's schema."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..ir import ops
from ..ir.op import DEFINITIONS, Activation, Op, Origin
from ..ir.values import DType, Quantization, Value

IDENTIFIER = b"TFL3"
ORIGINS = "edgebake"  # the metadata entry with the origin of each op whose result is not named after it
OPEN_SIZES = "edgebake_open_sizes"  # the metadata entry with the formulas of open sizes that are set aside
OP_NAMES: dict[int, str] = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES: dict[int, DType] = {
    code: DType(name.lower()) for name, code in vars(schema.TensorType).items() if name.isupper()
}
TYPE_CODES = {dtype: code for code, dtype in TYPES.items()}
Attribute: TypeAlias = int | float | str | tuple[int, ...]

_TABLES = {"Reduction": "Reducer", "L2Normalization": "L2Norm"}  # where the schema names an op's options otherwise
_FIELDS = {
    "activation": ["fusedActivationFunction"],
    "dilations": ["dilationHFactor", "dilationWFactor"],
    "is_same": ["padding"],
    "is_symmetric": ["mode"],
    "strides": ["strideH", "strideW"],
    "window": ["filterHeight", "filterWidth"],
    **{name: [] for name in ("body", "condition", "pads")},
}
_DERIVED = {"depthMultiplier", "valuesCount", "num", "numSplits", "quantizedBiasType", "inDataType", "outDataType"}
_DERIVED |= {"condSubgraphIndex", "bodySubgraphIndex"}


def origin_in(name: str) -> Origin:
    """The origin that a tensor's name spells, as in `layer1.0.conv1/Conv` or `head/Reshape_12`."""
    module, slash, op = name.partition("/")
    return Origin(module, re.sub(r"(_\d+|_part\d+|_partial)+$", "", op)) if slash else Origin()


def quantization_in(parameters: schema.QuantizationParametersT | None, dtype: DType) -> Quantization | None:
    """A tensor's quantization, or None if the file gives it no scale."""
    if parameters is None or parameters.scale is None or not len(parameters.scale):
        return None
    zero_points = 0 if parameters.zeroPoint is None or not len(parameters.zeroPoint) else parameters.zeroPoint
    return Quantization(dtype, parameters.scale, zero_points, parameters.quantizedDimension)


def shape_op(x: Value) -> Op:
    """A SHAPE, which gives the sizes of x in int32. It is opaque, since only finished files have one."""
    options = schema.ShapeOptionsT(schema.TensorType.INT32)
    operator = schema.OperatorT(builtinOptionsType=schema.BuiltinOptions.ShapeOptions, builtinOptions=options)
    return ops.Opaque([x], code="SHAPE", verbatim=operator)


def _fields_of(kind: type[Op]) -> dict[str, list[str]]:
    camel_case = {name: [re.sub("_(.)", lambda match: match[1].upper(), name)] for name in kind.attribute_names()}
    return {name: own for name in camel_case if (own := _FIELDS.get(name, camel_case[name]))}


def _table_of(kind: type[Op]) -> str | None:
    names = (f"{_TABLES.get(base.__name__, base.__name__)}Options" for base in kind.__mro__)
    return next((name for name in names if hasattr(schema.BuiltinOptions, name)), None)


_OPTIONS = {kind: (_table_of(kind), _fields_of(kind)) for kind in DEFINITIONS.values()}
_READ_AS: dict[object, Callable[[int], Attribute]] = {DType: TYPES.__getitem__, Activation: Activation, bool: bool}


def read_attributes(kind: type[Op], options: object) -> dict[str, Attribute] | None:
    """The attributes that these options stand for, or None if they say something that the definition cannot hold."""
    if options is None:
        return {}
    given, defaults, attributes = dict(vars(options)), vars(type(options)()), dict[str, Attribute]()
    types = {each.name: each.type for each in fields(kind)}
    for name, own in _OPTIONS[kind][1].items():
        if own[0] not in given:
            return None
        first, *others = (given.pop(each) for each in own)
        if others or types[name] == tuple[int, ...]:
            attributes[name] = tuple(map(int, [first, *others] if others else () if first is None else first))
        elif name == "is_same":
            attributes[name] = first == schema.Padding.SAME
        else:
            attributes[name] = _READ_AS[types[name]](first) if types[name] in _READ_AS else first
    is_all_known = all(name in _DERIVED or np.array_equal(value, defaults[name]) for name, value in given.items())
    return attributes if is_all_known else None


def write_options(op: Op, operator: schema.OperatorT, subgraphs: list[int]) -> None:
    """Puts the op's attributes into the operator. `subgraphs` are the positions of its bodies in the file."""
    if isinstance(op, ops.Windowed) and op.pads != ops.NO_PADS:
        raise ValueError(f"The {op.name} at {op.result.name} has explicit padding. Run the pass choose_padding first.")
    (table, spelled), values = _OPTIONS[type(op)], dict[str, object]()
    for name, own in spelled.items():
        attribute = getattr(op, name)
        if len(own) > 1:
            values |= zip(own, attribute, strict=True)
        elif name == "is_same":
            values[own[0]] = schema.Padding.SAME if attribute else schema.Padding.VALID
        elif attribute != ():
            values[own[0]] = TYPE_CODES[attribute] if isinstance(attribute, DType) else attribute
    match op:
        case ops.DepthwiseConv2D():
            values["depthMultiplier"] = op.depth_multiplier
        case ops.Layer() if op.has_narrow_bias:
            values["quantizedBiasType"] = schema.TensorType.INT32
        case ops.Pack():
            values["valuesCount"] = len(op.inputs)
        case ops.Unpack():
            values["num"] = len(op.outputs)
        case ops.SplitV():
            values["numSplits"] = len(op.outputs)
        case ops.While():
            values["condSubgraphIndex"], values["bodySubgraphIndex"] = subgraphs
    if table and (values or isinstance(op, ops.Squeeze)):
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        operator.builtinOptions = getattr(schema, f"{table}T")(**values)


def options_of(op: Op) -> dict[str, Any]:
    """The options of an op that was read from a file and has no definition, under the schema's names."""
    operator = op.verbatim if isinstance(op, ops.Opaque) and isinstance(op.verbatim, schema.OperatorT) else None
    options = operator and (operator.builtinOptions or operator.builtinOptions2)
    return vars(options) if options else {}


def subgraphs_called(op: Op) -> list[int]:
    """The positions in its file of an IF's two branches, or of the subgraph that spells out a composite op."""
    options, names = options_of(op), ("thenSubgraphIndex", "elseSubgraphIndex", "decompositionSubgraphIndex")
    return [options[name] for name in names if name in options]


def has_block_scales(value: Value) -> bool:
    """Whether the file quantizes the value in some other way than by a scale for the tensor or for each channel."""
    return bool(getattr((value.verbatim or {}).get("quantization"), "detailsType", 0))
