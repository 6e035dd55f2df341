"""The forms that XNNPACK runs quickly, and the estimates of time that choose them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.passes.downgrading import downgrade, too_new
from edgebake.compiler.quantization.costs import latency, latency_as_written, op_cost, op_times
from edgebake.compiler.quantization.kernel_times import lookup_time
from edgebake.compiler.quantization.preparing import prepare
from edgebake.compiler.quantization.quick_forms import speed_up
from edgebake.compiler.tflite.runtimes import needed_release
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.quantization import Kernels
from edgebake.targets.edgetpu.support import EDGE_TPU
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, quantize, run, sqnr

PICTURE = [1, 15, 16, 32]
SLOPES = np.resize([0.25, 0, -0.7, 1, 1.8, 0.01, -2], 32)
BORDER = [[0, 0], [1, 1], [2, 0], [0, 0]]
# Each op with its operands and attributes, and the steps by which its form may differ from LiteRT's own kernel.
# A pool's border is rounded before its gain of about 2, and again after it.
FORMS = {
    "prelu": (ops.Prelu, ["x", SLOPES], {}, 1),
    "prelu by place": (ops.Prelu, ["x", np.resize(SLOPES[:7], PICTURE[1:])], {}, 1),
    "prelu with one slope": (ops.Prelu, ["x", [0.25]], {}, 1),
    "flat leaky relu": (ops.LeakyRelu, ["x"], {"alpha": 0.001}, 1),
    "abs": (ops.Abs, ["x"], {}, 1),
    "relu": (ops.Relu, ["x"], {}, 1),
    "relu6": (ops.Relu6, ["x"], {}, 1),
    "relu -1 to 1": (ops.ReluN1To1, ["x"], {}, 1),
    "relu 0 to 1": (ops.Relu0To1, ["x"], {}, 1),
    "hard-swish": (ops.HardSwish, ["x"], {}, 1),
    "squared difference": (ops.SquaredDifference, ["x", SLOPES], {}, 2),
    "pool": (ops.AveragePool2D, ["x"], {"window": (2, 2), "strides": (2, 2), "activation": Activation.relu}, 1),
    "padded pool": (ops.AveragePool2D, ["x"], {"window": (3, 3), "is_same": True}, 2),
    "pool with a ragged edge": (ops.AveragePool2D, ["x"], {"window": (2, 2), "strides": (2, 2), "is_same": True}, 2),
    "even pixels": (ops.StridedSlice, ["x", [0, 0, 0, 0], PICTURE, [1, 2, 2, 1]], {}, 0),
    "some pixels": (ops.StridedSlice, ["x", [0, 1, 0, 8], [1, 12, 9, 32], [1, 3, 2, 1]], {}, 0),
    "mirror": (ops.MirrorPad, ["x", BORDER], {}, 0),
}


def names(graph):
    return [op.name for op in graph.ops]


def left_to_litert(graph):
    interpreter = Interpreter(model_content=to_bytes(graph))
    interpreter.allocate_tensors()
    steps = interpreter._get_ops_details()
    parts = [step for step in steps if step["op_name"] == "DELEGATE"]
    ends = {int(index) for part in parts for index in part["outputs"]}
    return len(parts) != 1 or ends != {found["index"] for found in interpreter.get_output_details()}


def before_and_after(sketch, per_channel=True):
    samples = [[8 * x for x in sample] for sample in sketch.samples(4)]
    speed_up(after := (before := quantize(sketch.graph, samples)).copy(), per_channel)
    return before, after, samples


def steps_apart(before, after, samples, kernels):
    step = before.producers()[before.outputs[0]].x.quantized.scale
    return np.rint(np.abs(run(after, samples, kernels) - run(before, samples, kernels)).max() / step)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("name", FORMS)
def test_a_slow_op_gets_a_form_that_xnnpack_runs_whole(name, kernels):
    *definition, steps = FORMS[name]
    (sketch := Sketch(PICTURE)).op(*definition)
    before, after, samples = before_and_after(sketch)

    assert left_to_litert(before)
    assert not left_to_litert(after)
    assert steps_apart(before, after, samples, kernels) <= steps
    assert max(map(needed_release, after.ops)) <= max(map(needed_release, before.ops))
    assert all(EDGE_TPU[op.name].runs and op.result.dtype == "int8" for op in after.ops[1:-1])


def test_prelu_is_rounded_only_once():
    (sketch := Sketch(PICTURE)).op(ops.Prelu, ["x", SLOPES])
    before, after, samples = before_and_after(sketch)

    assert sqnr(sketch.graph, after, samples) > sqnr(sketch.graph, before, samples) - 0.05


def test_weights_keep_one_scale_where_the_recipe_says_so():
    (sketch := Sketch(PICTURE)).op(ops.Prelu, ["x", SLOPES])
    by_channel, by_tensor = (before_and_after(sketch, per_channel)[1] for per_channel in (True, False))

    assert "DEPTHWISE_CONV_2D" in names(by_channel)
    assert not any(v.quantization and v.quantization.is_per_channel for v in by_tensor.values().values())


@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [(ops.Gather, ["x", list(range(31, 0, -1))], {"axis": -1}), (ops.BroadcastTo, ["y", PICTURE], {})],
)
def test_single_bytes_are_moved_in_blocks(kind, operands, attributes):
    (sketch := Sketch(PICTURE, [1, 1, 1, 32])).op(kind, operands, attributes)
    before, after, samples = before_and_after(sketch)

    assert latency_as_written(after) < latency_as_written(before) / 2
    assert steps_apart(before, after, samples, "xnnpack") == 0


def test_an_op_stays_where_its_form_would_be_slower():
    (sketch := Sketch([1, 16, 16, 32])).op(ops.AveragePool2D, ["x"], {"window": (8, 8), "strides": (8, 8)})
    before, after, _ = before_and_after(sketch)

    assert names(after) == names(before)


def swish_then(reader):
    sketch = Sketch(PICTURE)
    reader(sketch, sketch.op(ops.HardSwish, [sketch.conv(sketch.x, 32, 0.05)]))
    return sketch


def excite(sketch, x):
    gate = sketch.op(ops.Logistic, [sketch.conv(sketch.op(ops.Mean, [x, [1, 2]], {"keep_dims": True}), 32, 0.1)])
    sketch.conv(sketch.op(ops.Mul, [x, gate]), 8)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(
    ("reader", "is_folded"),
    [
        (lambda sketch, x: sketch.depthwise(sketch.op(ops.Pad, [x, BORDER])), True),
        (lambda sketch, x: sketch.conv(sketch.op(ops.Add, [x, [0.5]]), 8), True),
        (excite, True),
        (lambda sketch, x: sketch.conv(sketch.op(ops.Add, [x, "x"]), 8), False),
        (lambda sketch, x: sketch.conv(sketch.op(ops.Mul, [x, x]), 8), False),
        (lambda sketch, x: sketch.conv(sketch.op(ops.Add, [x, [0.5]], {"activation": Activation.relu6}), 8), False),
        (lambda sketch, x: sketch.op(ops.MaxPool2D, [x], {"window": (2, 2)}), False),
    ],
)
def test_a_gain_moves_into_the_next_weights_if_nothing_on_the_way_needs_it(reader, is_folded, kernels):
    before, after, samples = before_and_after(swish_then(reader))

    assert names(before).count("MUL") - names(after).count("MUL") == is_folded
    assert steps_apart(before, after, samples, kernels) <= 1


def test_xnnpack_takes_a_product_of_two_activations():
    sketch = Sketch([2, 12, 8], [2, 8, 12])
    sketch.op(ops.BatchMatMul, ["x", "y"])
    quantized = quantize(sketch.graph, samples := sketch.samples(low=-0.5))

    assert not left_to_litert(quantized)
    assert sqnr(sketch.graph, quantized, samples) > 35


@pytest.mark.parametrize("kernels", Kernels)
def test_kernels_that_have_hard_swish_keep_it(kernels):
    graph = prepare(swish_then(lambda sketch, x: sketch.conv(x, 8)).graph, kernels)

    assert ("HARD_SWISH" in names(graph)) == (kernels not in (Kernels.xnnpack, Kernels.edgetpu))


@pytest.mark.parametrize(("period", "shape"), [(32, [1, 1, 32]), (7, PICTURE[1:])])
def test_a_slope_that_is_the_same_at_every_place_is_stored_once(period, shape):
    (sketch := Sketch(PICTURE)).op(ops.Prelu, ["x", np.resize(SLOPES[:period], PICTURE[1:])])
    prepared, samples = prepare(sketch.graph.copy()), sketch.samples(1)

    assert prepared.ops[0].y.shape == shape
    assert np.array_equal(run(prepared, samples), run(sketch.graph, samples))


@pytest.mark.parametrize(("channels", "is_rewritten"), [(1, True), (3, True), (16, False)])
def test_a_narrow_upsampling_becomes_a_sub_pixel_convolution(channels, is_rewritten):
    sketch = Sketch([1, 6, 5, 8])
    weights, bias = sketch.random.normal(size=(channels, 2, 2, 8)), sketch.random.normal(size=channels)
    sketch.op(ops.TransposeConv, [[1, 12, 10, channels], weights, sketch.x, bias], {"strides": (2, 2)})
    prepared, samples = prepare(sketch.graph.copy()), sketch.samples(4)
    downgrade(old := quantize(prepared, samples), "2.4")

    assert ("DEPTH_TO_SPACE" in names(prepared)) == is_rewritten
    assert np.allclose(run(prepared, samples), run(sketch.graph, samples), atol=1e-5)
    assert too_new(old, "2.4") is None
    assert sqnr(sketch.graph, old, samples) > 30


@pytest.mark.parametrize("gate", [ops.Logistic, ops.HardSwish])
def test_a_function_times_its_own_input_is_priced_as_one_table(gate):
    y = (sketch := Sketch(PICTURE)).conv(sketch.x, 32)
    sketch.conv(sketch.op(gate, [y]) if gate is ops.HardSwish else sketch.op(ops.Mul, [y, sketch.op(gate, [y])]), 4)
    times = op_times(quantize(sketch.graph, sketch.samples()))

    between = [time for op, time in times.items() if isinstance(op, ops.Binary | ops.Logistic)]
    assert len(between) > 1 and sum(between) == lookup_time(y)


def test_an_op_is_priced_in_its_quick_form_and_stays_as_it_is():
    sketch = Sketch(PICTURE)
    sketch.op(ops.Prelu, [sketch.conv(sketch.x, 32, side=3), SLOPES])
    before, after, _ = before_and_after(sketch)

    assert latency(before) == latency_as_written(after) == pytest.approx(sum(map(op_cost, before.ops)))
    assert latency(before) < latency(sketch.graph) < latency_as_written(before)
    assert "PRELU" in names(before)


def test_for_another_xnnpack_a_sum_changes_the_scale():
    sketch = Sketch(PICTURE)
    sketch.conv(sketch.x, 4)
    before, _, samples = before_and_after(sketch)
    last = before.ops.pop()
    builder, kind = Builder(before), last.x.quantized
    builder.add(ops.Dequantize([builder.add(ops.Quantize([last.x]), kind.with_scale(kind.scale * 2.519))]), last.result)

    speed_up(after := before.copy(), for_any_xnnpack=True)

    assert names(after) == ["QUANTIZE", "CONV_2D", "ADD", "DEQUANTIZE"]
    assert np.abs(run(after, samples) - run(before, samples, "plain")).max() < 1.01 * kind.scale * 2.519


@pytest.mark.parametrize(("channels", "has_table"), [(8, True), (16384, False)])
def test_a_reciprocal_root_becomes_a_table_only_where_it_takes_real_time(channels, has_table):
    sketch = Sketch([1, 8, 8, 1])
    sketch.conv(sketch.op(ops.Rsqrt, [sketch.op(ops.Add, ["x", 9.0])]), channels, side=3)

    before, after, samples = before_and_after(sketch)

    assert ("GATHER" in names(after), "RSQRT" in names(after)) == (has_table, not has_table)
    assert steps_apart(before, after, samples, "xnnpack") <= 2
