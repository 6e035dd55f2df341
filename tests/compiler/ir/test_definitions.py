"""What the graph says about sizes and ops, against LiteRT's kernels and the files of TensorFlow's converter."""

import math
import operator
from collections import Counter

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import OpenSizeError, Symbolic, broadcast, example_of, is_same_shape, product
from edgebake.compiler.passes.base import graph_pass
from edgebake.compiler.passes.padding import choose_padding
from edgebake.compiler.passes.sizes import fix_sizes, has_fixed_sizes
from edgebake.compiler.passes.weights import store_weights_as_float16, store_weights_as_int8
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.compiler.tflite.running import Session
from tests.compiler.onnx_writer.test_forms import EXAMPLES, graph_of
from tests.compiler.passes.sketch import Sketch, assert_same_results, noise_for, results

BATCH = Symbolic("batch", 2)


@pytest.mark.parametrize("use", [int, float, range, operator.index, lambda n: n / 2, lambda n: n < 3, lambda n: n >= 1])
def test_a_symbol_refuses_to_be_a_number(use):
    with pytest.raises(OpenSizeError, match="batch is dynamic"):
        use(BATCH)


@pytest.mark.parametrize(
    "formula", [lambda n: (n + 3) * 2, lambda n: 9 - n, lambda n: (n * n - 1) // 2, lambda n: 7 // n, lambda n: 0 - n]
)
def test_arithmetic_on_a_symbol_carries_its_example(formula):
    assert formula(BATCH).example == formula(2)
    assert not is_same_shape((formula(BATCH),), (BATCH,))


def test_neutral_arithmetic_keeps_the_symbol():
    assert (0 + 1 * BATCH * 1 - 0) // 1 is BATCH is product([1, BATCH, 1])


def test_a_number_outweighs_a_symbol_in_broadcasting():
    assert is_same_shape(broadcast((BATCH, BATCH, 1), (3, 1)), (BATCH, 3, 1))
    with pytest.raises(ValueError, match="do not broadcast"):
        broadcast((2,), (3,))


@pytest.mark.parametrize("case", EXAMPLES, ids=lambda case: case[0].builtin)
def test_a_definition_gives_the_shapes_and_types_that_litert_computes(case):
    graph = graph_of(*case)
    wanted = [(y.dims, y.dtype) for y in graph.outputs]
    choose_padding(graph)
    for op in graph.ops:
        if not isinstance(op, ops.Slice):  # whose kernel refuses a file with a wrong shape
            op.result.dims = (1,) * op.result.rank  # so that the kernel has to work the shape out
    found = Session(graph).run([x for x in case[1] if isinstance(x, np.ndarray)])
    assert [(y.shape, y.dtype.name) for y in found] == wanted


def test_a_symbol_reaches_the_results_that_depend_on_it():
    s = Sketch()
    y = s.conv(s.input(BATCH, Symbolic("height", 9), 8, 3), strides=(2, 2), is_same=True)
    graph = s.giving(y, s(ops.Mean, y, [1]), s(ops.Concatenation, y, y, axis=1), s(ops.Reshape, y, [-1, 4]))
    for y, small, large in zip(graph.outputs, *(results(graph, noise_for(graph, n)) for n in (None, 5)), strict=True):
        assert tuple(map(example_of, y.dims)) == small.shape
        assert [isinstance(dim, Symbolic) for dim in y.dims] == list(map(operator.ne, small.shape, large.shape))


def test_a_pass_checks_what_it_requires_and_what_it_ensures():
    def count(graph):
        return math.prod(graph.inputs[0].shape) > 100

    def forget(graph):
        return True

    s = Sketch()
    graph, needy = s.giving(s(ops.Tanh, s.input(BATCH, 4))), graph_pass(requires=[has_fixed_sizes])(count)
    with pytest.raises(AssertionError, match="count requires has_fixed_sizes"):
        needy(graph)
    with pytest.raises(AssertionError, match="forget ensures has_fixed_sizes"):
        graph_pass(ensures=[has_fixed_sizes])(forget)(graph)
    assert [change["rewrite"] for change in fix_sizes(graph)] == ["fix_sizes"]
    assert needy(graph) == fix_sizes(graph) == []


@pytest.fixture(scope="module")
def converted():
    """One model, as TensorFlow's converter writes it with each type of weights."""
    tf, random = pytest.importorskip("tensorflow"), np.random.default_rng(0)

    def noise(*shape):
        return tf.constant(random.normal(0, 0.1, shape), tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([1, 8, 8, 16]), tf.TensorSpec([1, 5])], autograph=False)
    def model(x, places):
        y = tf.nn.relu(tf.nn.conv2d(x, noise(3, 3, 16, 128), 1, "SAME") + noise(128))
        y = tf.tanh(tf.nn.depthwise_conv2d(y, noise(3, 3, 128, 1), [1] * 4, "SAME") + noise(128))
        y = tf.tanh(tf.nn.conv2d(y, noise(1, 1, 128, 8), 1, "VALID") + noise(8))
        rows = tf.reshape(y, [2, 4, 64])
        return (
            tf.nn.conv2d(y, noise(1, 1, 8, 64), 2, "SAME") + noise(64),
            tf.nn.conv2d_transpose(y, noise(3, 3, 16, 8), [1, 16, 16, 16], 2, "SAME") + noise(16),
            tf.matmul(rows, noise(2, 64, 32)),
            tf.matmul(tf.sigmoid(rows), noise(64, 32)) + noise(32),
            tf.gather(noise(100, 16), tf.cast(tf.abs(places), tf.int32)),
            tf.transpose(tf.reshape(y, [2, 4, 2, 4, 8]), [4, 0, 3, 1, 2])[1::2, :, 1],
            tf.reduce_mean(tf.image.resize(tf.nn.max_pool2d(y, 3, 2, "VALID"), [5, 7]), 1),
        )

    def convert(weights):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([model.get_concrete_function()], model)
        converter.unfold_batchmatmul = False
        converter.optimizations = [] if weights == "float32" else [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
        return from_bytes(converter.convert())

    return {weights: convert(weights) for weights in ("float32", "float16", "int8")}


def test_shapes_types_and_versions_are_those_of_tensorflows_files(converted):
    for graph in converted.values():
        for op in graph.ops:
            assert op.result_shapes() == [op.result.dims], op.name
            assert op.result_types() == [op.result.dtype] or isinstance(op, ops.Cast), op.name
            # TensorFlow gives all ops of a kind the highest version that one of them needs.
            assert op.declared_version == max(other.version() for other in graph.ops if other.name == op.name), op.name


@pytest.mark.parametrize(("weights", "store"), [("float16", store_weights_as_float16), ("int8", store_weights_as_int8)])
def test_weights_are_stored_as_tensorflow_stores_them(converted, weights, store):
    def described(op):
        operands = ((v.dims, v.dtype, v.quantization and v.quantization.scales.size) for v in op.inputs)
        return op.name, op.version(), getattr(op, "asymmetric_quantize_inputs", None), *operands

    store(ours := converted["float32"].copy())
    assert Counter(map(described, ours.ops)) == Counter(map(described, converted[weights].ops))
    assert_same_results(converted[weights], ours, tolerance=1e-3)
