"""The ops that TFLite Micro has, and how to do without some that it lacks."""

from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ....compiler.tflite import equivalents
from ....compiler.tflite.flatbuffer import Graph
from ....compiler.tflite.grouped import ungroup
from ....compiler.tflite.naming import identify
from ....compiler.tflite.requirements import BROADCASTING, each_op, has_per_channel_weights
from ....compiler.tflite.rewriting import Chain, Rewrite, apply
from ....records.devices import Change
from ....records.errors import StageError
from ...devices.shapes import fix_shapes
from ...vela.compiler import CUSTOM_OP

_BUILTINS = """ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_ARGS
BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV
DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER
GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND
LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PRELU
QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE
SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV UNPACK VAR_HANDLE WHILE
ZEROS_LIKE"""
# The method of MicroMutableOpResolver that adds each one.
METHODS = {name: "Add" + name.title().replace("_", "") for name in _BUILTINS.split()} | {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    CUSTOM_OP: "AddEthosU",
}
_WITHOUT_16_BITS = (
    *("BATCH_TO_SPACE_ND", "EXP", "GATHER", "GATHER_ND", "LOG", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN"),
    *("RESIZE_BILINEAR", "SPACE_TO_BATCH_ND", "SQRT"),
)


def relu6_as_product(chain: Chain, op: Any) -> None:
    """Its 8-bit RELU6 ignores the output's scale. Fused into a multiplication by 1, it does not."""
    if chain.graph.dtype(x := op.inputs[0]) == "int8":
        clamp = schema.MulOptionsT(schema.ActivationFunctionType.RELU6)
        chain.emit("MUL", [x, equivalents.scalar(chain, 1, x)], op.outputs, clamp)


def computed_in_float(chain: Chain, op: Any) -> None:
    """For an op whose first operand and result have 16 bits."""
    graph, (x, *others), result = chain.graph, op.inputs, op.outputs[0]
    if graph.dtype(x) != "int16" or not graph.scales(x).size:
        return
    if graph.is_constant(x):
        real = chain.constant(graph.constant(x) * graph.scales(x), "float32")
    else:
        real = chain.emit("DEQUANTIZE", [x], [chain.plain(graph.shape(x))])
    real = chain.emit(graph.op_name(op), [real, *others], [chain.plain(graph.shape(result))], op.builtinOptions)
    chain.emit("QUANTIZE", [real], [result])


_REWRITES: list[tuple[tuple[str, ...], Rewrite]] = [
    (("GELU", "RELU_0_TO_1", "RELU_N1_TO_1", "EXP", "LOG", "SQRT", "SIN", "COS"), equivalents.function_as_signed_table),
    (("GELU",), equivalents.gelu_as_tanh),
    (("RELU_0_TO_1", "RELU_N1_TO_1"), equivalents.clamp_as_bounds),
    (("RELU6",), relu6_as_product),
    (_WITHOUT_16_BITS, computed_in_float),
    (("TILE",), equivalents.repeat_as_concatenation),
    (("SELECT",), equivalents.select_as_broadcasting),
    (("TRANSPOSE_CONV",), equivalents.unfuse_activation),
    (tuple(BROADCASTING), equivalents.broadcast_over_fewer_axes),
]


def prepare(graph: Graph) -> list[Change]:
    done = [*fix_shapes(graph), *ungroup(graph)]
    # It reads no op versions, so copies from before 2024 would take a dense layer's first scale for all.
    done += apply(graph, ["FULLY_CONNECTED"], equivalents.dense_as_convolution, False, has_per_channel_weights)
    for kinds, rewrite in _REWRITES:
        done += apply(graph, kinds, rewrite, rewrite not in (equivalents.gelu_as_tanh, computed_in_float))
    return done


def used_ops(graph: Graph) -> list[str]:
    """Refuses a file with any that it lacks."""
    first = {view.op_name(op): (view, op) for view, op in reversed(list(each_op(graph)))}
    if missing := [identify(*first[name]) for name in sorted(first.keys() - METHODS.keys())]:
        listed = ", ".join(f"{place['op']} (at {place['module'] or place['tensor']})" for place in missing)
        raise StageError(f"TFLite Micro has no {listed}. Change that part of the model, or end the model before it.")
    return sorted(first)
