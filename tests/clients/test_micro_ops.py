"""Single ops in the real TFLite Micro interpreter."""

import itertools

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import DEFINITIONS
from edgebake.compiler.tflite.running import Session
from edgebake.compiler.tflite.writer import to_bytes
from edgebake.records.errors import StageError
from edgebake.records.quantization import Precision, Rule
from edgebake.targets.consumers.micro import interpreter
from edgebake.targets.consumers.micro.checking import in_litert
from edgebake.targets.consumers.micro.support import TFLITE_MICRO, used_ops
from tests.clients.test_old_runtimes import CASES, assert_alike
from tests.compiler.quantization import sketch
from tests.compiler.quantization.test_kernels import BIAS, COMPARISONS, KERNEL, OPS, POSITIVE, SHAPE, X, Y
from tests.targets.devices.models import Net, run, two_versions, written

pytest.importorskip("tflite_micro")
FIVE, SIX = [2, 3, 2, 3, 4], [2, 2, 2, 3, 2, 3]
# Beyond what its own kernels, or CMSIS-NN's, take: each op with the shapes of x and y, its inputs and its attributes.
BEYOND = [
    ("TRANSPOSE", [FIVE], [X, [0, 1, 2, 4, 3]]),
    ("TRANSPOSE", [SIX], [X, [5, 2, 3, 0, 4, 1]]),
    ("PAD", [FIVE], [X, [[1, 0], [0, 0], [0, 2], [0, 0], [1, 1]]]),
    ("PADV2", [FIVE], [X, [[0, 1], [0, 0], [0, 0], [2, 0], [0, 0]], 0.5]),
    ("SLICE", [SIX], [X, [1, 0, 0, 1, 0, 1], [1, -1, 2, 2, 2, 2]]),
    (
        "STRIDED_SLICE",
        [FIVE],
        [X, [0, 2, 0, -1, 3], [0] * 5, [1, -1, 1, 1, -2]],
        {"end_mask": 7, "shrink_axis_mask": 8},
    ),
    ("BROADCAST_TO", [[1, *SIX[1:]]], [X, SIX]),
    ("L2_NORMALIZATION", [FIVE], [X]),
    ("FULLY_CONNECTED", [FIVE], [X, KERNEL[:, 0, 0], BIAS], {"keep_num_dims": True}),
    ("FULLY_CONNECTED", [[2, 3, 4], [5, 4]], [X, Y], {"keep_num_dims": True}),
    ("BATCH_MATMUL", [FIVE, FIVE], [X, Y], {"adj_y": True}),
    ("CONCATENATION", [SHAPE, SHAPE], [X, Y, Y] * 7, {"axis": 3}),
    ("TRANSPOSE_CONV", [SHAPE], [[1, 9, 9, 4], KERNEL, X], {"strides": (2, 2)}),
]
EVERY_OP = [(name, [SHAPE, SHAPE], *arguments) for name, arguments in OPS.items() if name != "TOPK_V2"]


def in_each_type(name, shapes, *arguments):
    """Yields a graph of the op for each of its types, with a sample that reaches past any activation's bounds."""
    float_op = sketch.Sketch(*shapes)
    float_op.op(DEFINITIONS[name], *arguments)
    samples = [[x * 8 for x in sample] for sample in float_op.samples(2, low=0.1 if name in POSITIVE else -1)]
    yield float_op.graph, samples[0]
    for bits in sorted({"int8", "int16"}.intersection(DEFINITIONS[name].versions)):
        yield sketch.quantize(float_op.graph, samples, [Rule(precision=Precision(bits))]), samples[0]


def test_every_op_gives_litert_s_values_in_every_type_and_so_does_the_check(tmp_path):
    files, wanted, wrong = {}, {}, []
    for number, (name, *case) in enumerate([*EVERY_OP, *BEYOND]):
        for kind, (graph, sample) in enumerate(in_each_type(name, *case)):
            TFLITE_MICRO.prepare(prepared := written(graph))
            (model := tmp_path / f"{name}_{number}_{kind}.tflite").write_bytes(to_bytes(prepared))
            np.savez(model.with_suffix(".npz"), *sample)
            files[model] = [model.with_suffix(".npz")]
            limit = 0 if name in COMPARISONS else 2.1 / 255 if kind else 1e-5
            wanted[model] = sketch.run(graph, [sample], "plain")[0], in_litert(prepared, [sample])[0], limit

    interpreter.run_each(files)

    for model, (right, checked, limit) in wanted.items():
        for judge, results in (("micro", np.load(files[model][0]).values()), ("check", checked)):
            found = np.concatenate([result.astype("f").ravel() for result in results])
            if not np.abs(found - right).max() <= limit * max(np.ptp(right), 1):
                wrong.append((model.stem, judge))
    assert len(files) > 200
    assert wrong == []


def test_the_check_expects_the_very_integers_of_a_sum(tmp_path):
    (net := Net()).op(ops.Sum, net.constant([3]), scale=(0.11, 7))
    graph, x = net.finish(), net.random.integers(-128, 128, net.input.shape, np.int8)

    (expected,) = in_litert(graph, [[x]])[0]

    assert np.abs(expected - ((x + 3.0).sum(3) * 0.05 / 0.11 + 7).clip(-128, 127)).max() < 1
    np.testing.assert_array_equal(through_micro(graph, tmp_path, x), expected)


def test_no_op_is_left_in_a_form_that_cmsis_nn_gets_wrong():
    """Its kernels are not on this machine. These limits are from their source."""
    for graph, _ in itertools.chain.from_iterable(in_each_type(*case) for case in BEYOND):
        TFLITE_MICRO.prepare(graph)
        for op in graph.ops:
            if isinstance(op, ops.Transpose | ops.Padding | ops.BatchMatMul | ops.FullyConnected):
                assert op.result.rank <= (2 if isinstance(op, ops.FullyConnected) and op.x.dtype == "int8" else 4)
            if isinstance(op, ops.TransposeConv) and op.x.dtype == "int16":
                assert op.bias


@pytest.mark.parametrize("case", ["dense_without_bias", "exp_8", "clamp", "groups", "transpose_conv", "five_axes"])
def test_a_rewritten_op_gives_the_same_values(case, tmp_path):
    make, source, _ = CASES[case]
    make(net := Net(**source))
    before, after = net.finish(), net.finish()
    TFLITE_MICRO.prepare(after)

    assert_alike(through_micro(after, tmp_path), run(before, "xnnpack")[0], case)


def test_one_registered_kernel_serves_an_op_at_two_versions(tmp_path):
    two_versions(net := Net())
    graph = net.finish()

    assert (len(graph.listed_ops), used_ops(graph)) == (2, ["MUL"])
    assert_alike(through_micro(graph, tmp_path), run(graph)[0], "two_versions")


def through_micro(graph, folder, sample=None):
    """By default on the input that `run` uses."""
    if sample is None:
        values = np.random.default_rng(1).permutation(256).reshape(1, 8, 8, 4) - 128
        sample = (values if graph.inputs[0].quantization else values / 64).astype(graph.inputs[0].dtype)
    (folder / "model.tflite").write_bytes(to_bytes(graph))
    np.savez(folder / "sample.npz", sample)
    interpreter.run(folder / "model.tflite", 100_000, folder / "sample.npz")
    return np.load(folder / "sample.npz")["arr_0"]


AVOIDED = {
    "RELU6": ("int8", lambda net: net.op(ops.Relu6, scale=(6 / 255, -128))),
    "GATHER": ("int16", lambda net: net.op(ops.Gather, net.constant([3, 0, 1, 1]), axis=3)),
    "RESIZE_BILINEAR": ("int16", lambda net: net.op(ops.ResizeBilinear, net.constant([16, 16]))),
    "SQRT": ("int16", lambda net: net.op(ops.Sqrt, scale=(3 / 32767, 0))),
}


@pytest.mark.parametrize("name", AVOIDED)
def test_a_kernel_that_it_lacks_or_gets_wrong_is_avoided(name, tmp_path):
    dtype, make = AVOIDED[name]
    make(in_float := Net(dtype="float32"))
    make(net := Net(dtype=dtype, scale=8 / np.iinfo(dtype).max, zero_point=0))
    graph, x = net.finish(), net.random.uniform(0.8 if name == "SQRT" else -8, 8, net.input.shape).astype("f")

    assert TFLITE_MICRO.prepare(graph)

    found = net.last.quantized.dequantize(through_micro(graph, tmp_path, net.input.quantized.quantize(x)))
    np.testing.assert_allclose(found, Session(in_float.finish()).run([x])[0], atol=0.06)


def test_an_op_that_it_lacks_is_named():
    (net := Net(dtype="float32")).op(ops.Sign, module="head")

    with pytest.raises(StageError, match=r"no SIGN \(at head\)"):
        used_ops(net.finish())
