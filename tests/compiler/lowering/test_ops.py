"""The forms of ops that random graphs do not reach, and the TFLite ops that integer kernels and NPUs need of them."""

import numpy as np
import onnx
import pytest

from edgebake.compiler.onnx.cutting import described
from edgebake.compiler.onnx.faults import Fault
from tests.compiler.conversion.helpers import onnx_model

PICTURE = {"x": (1, 4, 5, 6)}
NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "half": np.float32(0.5)}


def net(body, inputs, opset=18, functions="", **weights):
    """The outputs are the tensors whose names start with y. An input is an array, or the shape of a random one."""
    random = np.random.default_rng(1)
    arrays = {n: random.standard_normal(x, np.float32) if isinstance(x, tuple) else x for n, x in inputs.items()}
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "own" : 1]>'
    model = onnx_model(f"{header} net () => () {{ {body} }} {functions}", **NUMBERS | weights)
    model.graph.input.extend(described(arrays))
    names = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model, list(arrays.values())


def recurrent(op, attributes, steps=5, lengths=None):
    sides, gates = 1 + ("bidirectional" in attributes), {"RNN": 3, "GRU": 9, "LSTM": 12}[op]
    inputs = {"x": (steps, 2, 4), "h": (sides, 2, 3)} | ({"c": (sides, 2, 3)} if op == "LSTM" else {})
    inputs |= {"n": np.int32(lengths)} if lengths else {}
    results, more = ("y, yh, yc", ", c, p") if op == "LSTM" else ("y, yh", "")
    body = f"{results} = {op}<hidden_size=3, {attributes}>(x, w, r, b, {'n' if lengths else ''}, h{more})"
    recurrence = np.random.default_rng(2).uniform(-0.4, 0.4, (sides, gates, 3)).astype(np.float32)
    return net(body, inputs, w=(sides, gates, 4), r=recurrence, b=(sides, 2 * gates), p=(sides, 9))


@pytest.mark.parametrize(
    ("op", "attributes", "lengths"),
    [
        ("RNN", 'direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]', None),
        ("GRU", 'direction="bidirectional"', [5, 2]),
        ("GRU", "linear_before_reset=1, clip=0.8", None),
        ("LSTM", 'direction="bidirectional"', [3, 5]),
        ("LSTM", "input_forget=1, clip=0.8", None),
    ],
)
def test_a_short_recurrent_layer_is_unrolled_with_its_state(checked_ops, op, attributes, lengths):
    assert "WHILE" not in checked_ops(*recurrent(op, attributes, lengths=lengths))


def test_a_long_recurrent_layer_is_a_loop(checked_ops):
    assert checked_ops(*recurrent("LSTM", 'direction="bidirectional"', 130, [130, 7])).count("WHILE") == 2


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(checked_ops, mode):
    forms = [(padding, corners) for padding in ("zeros", "border", "reflection") for corners in (0, 1)]
    body = " ".join(
        f'y{index} = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={corners}>(x, grid)'
        for index, (padding, corners) in enumerate(forms)
    )
    checked_ops(*net(body, {"x": (2, 3, 4, 5), "grid": (2, 6, 7, 2)}, opset=20))


BRANCHES = "then_branch = g () => (float[] a) { a = Relu(x) }, else_branch = g () => (float[] b) { b = Neg(x) }"
TURN = """body = g (int64 i, bool going, float[] sum) => (bool still, float[] next, float[] row) {
    still = Identity(going) part = Gather<axis=1>(x, i) next = Add(sum, part) row = Tanh(next) }"""
CASES = {
    "if_constant": net(f"s = Size(x) c = Greater(s, one) y = If<{BRANCHES}>(c)", PICTURE),
    "if_computed": net(f"s = ReduceMean(x) c = Greater(s, half) y = If<{BRANCHES}>(c)", PICTURE),
    "loop": net(f"y, yrows = Loop<{TURN}>(turns, , start)", PICTURE, turns=3, start=(1, 5, 6)),
    "sequence": net(
        "s = SplitToSequence<axis=1>(x, at) a = SequenceAt(s, last) t = SequenceInsert(s, a, first) "
        "y = ConcatFromSequence<axis=2>(t)",
        PICTURE,
        at=2,
        last=-1,
        first=0,
    ),
    "standard_function": net("y = Celu<alpha=2.0>(x) yc = CenterCropPad<axes=[2]>(x, three)", PICTURE),
    "own_function": net(
        "y = own.Twice(x)",
        PICTURE,
        functions='<domain: "own", opset_import: ["" : 18]> Twice (a) => (b) { b = Add(a, a) }',
    ),
    "old_spellings": net(
        "a = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x) b = Clip<min=-1.0>(a) c = Upsample(b, scales) "
        "y = Softmax<axis=2>(c) ys = Slice<starts=[1], ends=[3], axes=[1]>(b)",
        PICTURE,
        opset=9,
        scales=np.float32([1, 1, 2, 3]),
    ),
    "signals": net(
        "y = STFT(x, hop, window) f = DFT<axis=1>(x) yf = Neg(f) yi = DFT<axis=1, inverse=1>(f)",
        {"x": (2, 32, 1)},
        hop=4,
        window=(16,),
    ),
    "bytes_wrap_round": net(
        "y = Add(x, x) ym = ReduceMax<keepdims=0>(x, one) yi = ArgMin<axis=1>(x) yf = Cast<to=1>(x)",
        {"x": np.uint8([[200, 3, 3], [7, 255, 130]])},
    ),
    "integers": net(
        "y = Div(x, two) ym = Mod(x, three) yf = Mod<fmod=1>(x, three) ye = Gather(table, x) "
        "yo = OneHot(x, nine, pair)",
        {"x": np.int64([[-7, 5, 0, -1]])},
        table=(9, 3),
        nine=9,
        pair=np.float32([-1, 2]),
    ),
    "masks": net(
        "t = Trilu(x) m = Where(keep, x, never) y = Softmax(m) yi = IsInf(m) yt = Neg(t)",
        {"x": (3, 3), "keep": np.array([True, False, True])},
        never=np.float32(-np.inf),
    ),
    "scatter_at_run_time": net(
        'y = ScatterElements<axis=1>(x, i, u) ys = ScatterElements<axis=0, reduction="mul">(x, i, u)',
        {"x": (3, 4), "i": np.int64([[1, -1], [0, 2]]), "u": (2, 2)},
    ),
    "pool_and_unpool": net(
        "p, yi = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, yi)",
        {"x": (2, 3, 4, 6)},
    ),
    "kernel_from_an_input": net("y = Conv<group=4>(x, k)", PICTURE | {"k": (4, 1, 3, 3)}),
    "output_shape": net(
        "y = ConvTranspose<strides=[2,2], output_shape=[10,12]>(x, w, b)", PICTURE, w=(4, 2, 3, 3), b=(2,)
    ),
    "constant_that_widens": net("a = Mul(x, gain) y = MatMul(a, w)", {"x": (1, 1)}, gain=(4,), w=(4, 3)),
    "matrix_times_itself": net("y = MatMul(x, x)", {"x": (1, 4, 3, 3)}),
    "length_of_integers": net("y = ReduceL2(x, one)", {"x": np.int64([[3, 4], [2, 7]])}),
    "affine_grid": net("y = AffineGrid(x, size)", {"x": (1, 2, 3)}, opset=20, size=[1, 3, 4, 5]),
    "unit_length": net("y = LpNormalization<axis=2>(x) y1 = LpNormalization<axis=1, p=1>(x)", PICTURE),
    "comparison_over_five_axes": net("y = Less(x, v) yp = Max(x, v)", {"x": (2, 1, 2, 1, 2), "v": (3, 1, 3, 1)}),
    "broadcast_over_six_axes": net("y = Sub(x, v)", {"x": (2, 1, 2, 1, 2, 1), "v": (3, 1, 3, 1, 3)}),
    "choice_over_five_axes": net("c = Less(v, half) y = Where(c, x, v)", {"x": (2, 3, 1, 1, 2), "v": (3, 2, 2, 1)}),
    "roi_align": net(
        "y = RoiAlign<output_height=2, output_width=3, sampling_ratio=2>(x, boxes, first)",
        PICTURE | {"boxes": np.float32([[0.3, 1, 4, 3.2], [-3, 2, 9, 7]])},
        first=[0, 0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_form_equals_onnx_runtime(checked_ops, name):
    checked_ops(*CASES[name])


def test_slice_assignment_becomes_slices_and_a_concatenation(checked_ops):
    body = "s = Slice(x, one, three, one) u = Sigmoid(s) y = ScatterND(x, places, u)"
    ops = checked_ops(*net(body, PICTURE, places=[[[0, 1], [0, 2]]]))
    assert set(ops) == {"STRIDED_SLICE", "LOGISTIC", "CONCATENATION"}


def test_assignment_through_a_mask_needs_no_list_of_positions(checked_ops):
    body = """mask = Greater(v, half) found = NonZero(mask) places = Transpose(found) count = Shape<end=1>(places)
    size = Concat<axis=0>(count, three) fill = Expand(half, size) y = ScatterND(x, places, fill)"""
    model, inputs = net(body, {"x": (4, 5, 3), "v": (4, 5)})
    assert "SELECT_V2" in checked_ops(onnx.shape_inference.infer_shapes(model), inputs)


def test_an_integer_input_that_counts_for_nothing_leaves_no_cast(checked_ops):
    body = "none = Mul(rate, zero) real = Cast<to=1>(none) a = Relu(x) y = Add(a, real)"
    assert checked_ops(*net(body, PICTURE | {"rate": np.array(16000)})) == ["RELU"]


def test_prelu_is_one_op(checked_ops):
    assert checked_ops(*net("y = PRelu(x, slope)", PICTURE, slope=(4, 1, 1))) == ["PRELU"]


def test_unit_length_along_the_channels_is_one_op(checked_ops):
    assert checked_ops(*net("y = LpNormalization<axis=1>(x)", PICTURE)) == ["L2_NORMALIZATION"]


@pytest.mark.parametrize(("before", "padding"), [("Relu", "PAD"), ("Neg", "CONCATENATION")])
def test_a_max_pool_is_padded_with_values_that_int8_can_hold(checked_ops, before, padding):
    body = f"a = {before}(x) y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)"
    assert checked_ops(*net(body, PICTURE))[-2:] == [padding, "MAX_POOL_2D"]


@pytest.mark.parametrize(("size", "pads"), [(2, [0] * 4), (4, [1] * 4)])
def test_a_transposed_convolution_takes_its_bias_and_activation_in(checked_ops, size, pads):
    body = f"c = ConvTranspose<strides=[2,2], pads={pads}>(x, w, b) y = Relu(c)"
    assert checked_ops(*net(body, PICTURE, w=(4, 3, size, size), b=(3,))) == ["TRANSPOSE_CONV"]


def test_a_group_norm_needs_no_transpose(checked_ops):
    body = "g = Reshape(x, groups) n = InstanceNormalization(g, gain, gain) y = Reshape(n, whole)"
    model, inputs = net(body, PICTURE, groups=[0, 2, -1], gain=(2,), whole=[1, 4, 5, 6])
    assert "TRANSPOSE" not in checked_ops(onnx.shape_inference.infer_shapes(model), inputs)


def test_packed_attention_is_transposed_once(checked_ops):
    body = """r = Reshape(x, packed) t = Transpose<perm=[2,0,3,1,4]>(r)
    q = Gather(t, i) k = Gather(t, j) v = Gather(t, l) kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)
    a = MatMul(s, v) y = Flatten(a)"""
    assert checked_ops(*net(body, {"x": (2, 5, 24)}, packed=[2, 5, 3, 2, 4], i=0, j=1, l=2)).count("TRANSPOSE") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Relu(x) y = NonZero(a)", "the NonZero node '/block.1/NonZero' in the module block.1: the shape of its"),
        ("n = ArgMax<keepdims=0>(v) y = Slice(x, zero, n)", "the shape of its result depends on the values in n"),
        ("y = RandomNormalLike(x)", "its result is random"),
        ('y = RoiAlign<mode="max">(x, v, zero)', "only its mode avg is supported"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(lower, body, message):
    inputs = PICTURE | {"v": (1, 4) if "Roi" in body else (4, 1)}
    with pytest.raises(Fault, match=message):
        lower(*net(body, inputs))
