"""What the lowering does around the ops: origins, inputs and outputs, delegation, and finding a wrong node."""

import numpy as np
import onnx
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Origin
from edgebake.compiler.onnx.evaluating import evaluate, relative_error
from edgebake.compiler.onnx.faults import Fault
from edgebake.compiler.onnx.lowering import activations, operators
from edgebake.compiler.onnx.lowering.lowering import first_wrong_node, lower
from edgebake.compiler.passes.padding import choose_padding
from edgebake.compiler.tflite.running import Session
from tests.compiler.lowering.test_ops import PICTURE, net, recurrent

NHWC = [0, 2, 3, 1]
TURN = """body = g (int64 i, bool going, float[] last) => (bool still, float[] next) {
    still = Identity(going) grown = Add(last, half) next = Sin(grown) }"""


def every_tensor(model, inputs):
    return evaluate(model, inputs, [name for node in model.graph.node for name in node.output])


def results_of(graph, inputs):
    choose_padding(graph)
    return Session(graph).run(inputs)


@pytest.fixture
def sine_delegate(monkeypatch):
    """Takes Sin out of the table, and converts it as a delegate. Keeps the examples that it is given."""
    monkeypatch.delitem(operators.OPS, "Sin")

    def delegate(alone, example):
        delegate.examples += example
        graph = Graph()
        graph.inputs = [graph.new_value(example[0].shape, "float32")]
        graph.outputs = [Builder(graph).add(ops.Sin(list(graph.inputs)))]
        return graph

    delegate.examples = []
    return delegate


def test_every_op_has_the_origin_of_its_node():
    model, inputs = net("c = Conv(x, w) y = Celu(c)", PICTURE, w=(3, 4, 1, 1))
    graph = lower(model, inputs, [None], [None])

    assert list(dict.fromkeys(op.origin for op in graph.ops)) == [Origin("block.0", "Conv"), Origin("block.1", "Celu")]
    assert {op.origin.node for op in graph.ops} == {node.name for node in model.graph.node}


def test_inputs_and_outputs_have_the_orders_and_types_that_are_asked_for():
    model, (x,) = net("y = Relu(x) yi = ArgMax<axis=1>(x) yd = Cast<to=11>(x)", PICTURE)
    model.graph.output[2].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    orders = [NHWC], [None, NHWC, None]

    assert [value.dtype for value in lower(model, [x], *orders).outputs] == ["float32", "int64", "float64"]
    graph = lower(model, [x], *orders, output_types=["float32", "int32", "float32"])
    y, positions, _ = results_of(graph, [x.transpose(NHWC).copy()])
    assert np.array_equal(y, x.clip(0))
    assert positions.dtype == np.int32 and np.array_equal(positions, x.argmax(1)[..., None])


@pytest.mark.parametrize("body", ["c = Conv(x, w) y = Sin(c)", f"c = Conv(x, w) y = Loop<{TURN}>(turns, , c)"])
def test_a_delegate_gets_real_values_and_its_graph_is_inlined(sine_delegate, body):
    model, inputs = net(body, PICTURE, w=(3, 4, 1, 1), turns=2)
    expected = evaluate(model, inputs, ["c"])

    graph = lower(model, inputs, [NHWC], [None], sine_delegate)

    assert relative_error(expected["c"] + 0.5 * ("Loop" in body), sine_delegate.examples[0]) < 1e-6
    assert relative_error(expected["y"], *results_of(graph, [inputs[0].transpose(NHWC).copy()])) < 1e-5
    assert {op.origin.module for op in graph.ops if isinstance(op, ops.Sin)} == {"block.1"}


def test_an_op_that_nothing_converts_is_named(sine_delegate):
    with pytest.raises(Fault, match=r"the Sin node '/block\.1/Sin'.*not implemented"):
        lower(*net("a = Relu(x) y = Sin(a)", PICTURE), [None], [None])


def test_a_determinant_is_a_flex_op_that_no_check_has_to_run(sine_delegate):
    model, inputs = net("d = Det(x) y = Sin(d)", {"x": (2, 3, 3)})

    assert [op.name for op in lower(model, inputs, [None], [None], sine_delegate).ops] == [
        "FlexMatrixDeterminant",
        "SIN",
    ]
    assert first_wrong_node(model, inputs, every_tensor(model, inputs), sine_delegate) is None


def test_the_first_wrong_node_is_found(monkeypatch):
    model, inputs = net("c = Conv<pads=[1,1,0,0]>(x, w) s = Sin(c) y = Sin(s)", PICTURE, w=(3, 4, 3, 3))
    monkeypatch.setitem(operators.OPS, "Sin", operators.OPS["Cos"])

    fault = first_wrong_node(model, inputs, every_tensor(model, inputs))

    assert fault.node.name == "/block.1/Sin" and "differs from ONNX Runtime's" in fault.reason


def test_an_error_that_later_nodes_magnify_is_no_fault(monkeypatch):
    model, inputs = net("a = Abs(x) b = Mul(a, gain) y = Sin(b)", PICTURE, gain=np.float32(1e4))
    monkeypatch.setitem(operators.OPS, "Abs", lambda x: abs(x) * 1.00001)
    expected = every_tensor(model, inputs)

    assert relative_error(expected["y"], *results_of(lower(model, inputs, [None], [None]), inputs)) > 1e-2
    assert first_wrong_node(model, inputs, expected) is None


@pytest.mark.parametrize(("gain", "is_fault"), [(1 + 2**-22, False), (1.05, True)])
@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, step, offset) y = DequantizeLinear(q, step, offset)",
        """a = Cast<to=3>(x) q = QLinearMatMul(a, step, offset, unit, half, offset, step, offset)
        y = DequantizeLinear(q, step, offset)""",
    ],
)
def test_a_value_between_two_steps_may_round_to_either(monkeypatch, body, gain, is_fault):
    constants = {"step": np.float32(2), "half": np.float32(0.5), "offset": np.int8(0), "unit": np.eye(8, dtype=np.int8)}
    model, _ = net(body, {"x": (8, 8)}, **{name: value for name, value in constants.items() if name in body})
    inputs, rounded = [np.arange(64, dtype=np.float32).reshape(8, 8) * 2 - 63], activations.rounded
    monkeypatch.setattr(activations, "rounded", lambda x: rounded(x * gain))

    assert bool(first_wrong_node(model, inputs, every_tensor(model, inputs))) == is_fault


def test_a_loop_is_checked_like_any_other_node():
    model, inputs = recurrent("GRU", 'direction="forward"', 130, [130, 7])
    assert first_wrong_node(model, inputs, every_tensor(model, inputs)) is None


@pytest.mark.parametrize("zero", [np.uint8(120), np.int8(-8)])
def test_a_quantized_tensor_becomes_one_pair_with_its_scale(checked_ops, zero):
    body = "q = QuantizeLinear(x, step, offset) t = Transpose(q) y = DequantizeLinear(t, step, offset)"
    model, inputs = net(body, PICTURE, step=np.float32(0.03), offset=zero)

    quantize, _ = lower(model, inputs, [None], [[3, 2, 1, 0]]).ops

    assert (quantize.result.quantized.scale, quantize.result.quantized.zero_point) == (np.float32(0.03), 120)
    assert "ROUND" not in checked_ops(model, inputs)
