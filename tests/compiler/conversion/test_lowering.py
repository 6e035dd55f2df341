"""Every tensor is a cube, or comes from one, so an op that mistakes an axis gives wrong values, not an error."""

import numpy as np
import onnx
import pytest

from tests.compiler.conversion.helpers import assert_passed, factory, methods, onnx_model, onnx_recipe, tflite_ops

NODES = """
c = Conv<pads=[1,1,1,1]>(x, w, b)
t = Transpose<perm=[0,3,1,2]>(c)
sum = Add(c, t)
biased = Sub(t, b)
quotient = Div(t, b)
cube = Pow(t, three)
relu6 = Clip(t, zero, six)
floored = Clip(t, three)
positive = Greater(c, zero)
chosen = Where(positive, t, b)
gate = HardSigmoid(t)
swish = HardSwish(t)
leaky = PRelu(t, b)
chances = Softmax<axis=2>(c)
mean = ReduceMean<axes=[2], keepdims=0>(t)
total = ReduceSum(c, two)
pooled = GlobalAveragePool(t)
best, where = TopK<axis=1>(t, two)
picked = GatherElements<axis=1>(c, where)
halves = Div(where, minus_two)
joined = Concat<axis=-1>(c, t)
left, right = Split<axis=1>(t)
backwards = Slice(t, two, far, two, minus_two)
rows = Gather<axis=2>(c, table)
row = Gather<axis=1>(t, last)
lifted = Unsqueeze(row, two)
dropped = Squeeze(lifted, two)
spread = Expand(lifted, full)
padded = Pad(t, pads, three)
flat = Flatten<axis=2>(t)
size = Shape(t)
again = Reshape(c, size)
deep = Reshape(c, seven_axes)
stirred = Transpose<perm=[0,6,2,4,3,5,1]>(deep)
back = Reshape(stirred, full)
shuffled = DepthToSpace<blocksize=2, mode="CRD">(t)
linear = MatMul(c, matrix)
product = MatMul(c, t)
dense = Gemm<transB=1, alpha=2.0, beta=0.5>(flat, flat, three)
batch = BatchNormalization(t, b, b, b, variance)
instance = InstanceNormalization(t, b, b)
layer = LayerNormalization(c, b, b)
strided = Conv<strides=[2,1], pads=[1,0,0,1], group=2>(t, half_w)
depthwise = Conv<dilations=[2,2], pads=[2,2,2,2], group=4>(t, thin_w)
line = Conv<strides=[2], pads=[1,1]>(row, line_w, b)
up = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(t, w, b)
longer = ConvTranspose<strides=[2], pads=[1,0], output_padding=[1]>(row, line_w)
largest = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(t)
larger = Resize<mode="linear">(t, , scales)
corners = Resize<mode="linear", coordinate_transformation_mode="align_corners">(t, , scales)
nearest = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(t, , scales)
rectified = Relu(t)
zero_padded = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(rectified)
same = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(t)
rounded_up = MaxPool<kernel_shape=[3,2], strides=[2,3], ceil_mode=1>(t)
with_zeros = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(t)
without = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(t)
running = CumSum(t, last)
"""
WEIGHTS = {"w": (4, 4, 3, 3), "half_w": (4, 2, 3, 3), "thin_w": (8, 1, 3, 3), "line_w": (4, 4, 3), "b": (4,)}
WEIGHTS |= {"matrix": (4, 4), "variance": np.float32([1, 2, 3, 4]), "scales": np.float32([1, 1, 2, 2])}
WEIGHTS |= {"zero": np.float32(0), "three": np.float32(3), "six": np.float32(6), "two": [2], "minus_two": [-2]}
WEIGHTS |= {"far": [-99], "last": -1, "table": [[3, 0], [-1, 1]], "full": [1, 4, 4, 4]}
WEIGHTS |= {"pads": [0, 1, 0, -1, 0, 0, 2, 1], "seven_axes": [1, 2, 2, 2, 2, 2, 2]}


HEADER = '<ir_version: 8, opset_import: ["" : 17]> net '


def test_each_op_equals_onnx_runtime_in_a_layout_that_is_not_its_own(build, tmp_path):
    model = onnx_model(f"{HEADER} (float[1,4,4,4] x) => (float[1,4,4,4] c) {{{NODES}}}", **WEIGHTS)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    model.graph.output.extend(value for value in inferred if value.name not in ("deep", "stirred", "size"))
    assert len(model.graph.output) == NODES.count(" = ") - 1

    result = build(*onnx_recipe(model, tmp_path), "onnx.slim=false", "targets=[saved_model,pb,tflite_fp32]")

    assert_passed(result)
    assert methods(result) == {"direct"}


@pytest.mark.parametrize("method", ["auto", "direct"])
def test_asking_for_a_saved_model_too_repeats_no_conversion(build, tmp_path, method):
    body = "(float[1,4,6,8] x) => (float[1,4,4,6] y) { c = Conv<group=2>(x, w, b) y = Relu(c) }"
    job = [*onnx_recipe(onnx_model(HEADER + body, w=(4, 2, 3, 3), b=(4,)), tmp_path), f"convert.method={method}"]
    alone = build(*job, "targets=[tflite_fp32]")
    both = build(*job, "targets=[saved_model,tflite_fp32]")

    assert_passed(both)
    assert both.artifacts["tflite_fp32"] == alone.artifacts["tflite_fp32"]
    assert methods(both) == {"direct" if method == "auto" else method}
    assert all(stage.cached for stage in both.stages if stage.name in {earlier.name for earlier in alone.stages})
    logs = "".join(log.read_text() for log in (both.out / "logs").glob("*.log"))
    assert logs.count("on the example input") == 1


def test_the_classic_chain_gives_the_same_interface(build, tmp_path):
    recipe = [*factory("TwoInTwoOut", [1, 3, 8, 8], [1, 5]), "targets=[saved_model,pb,tflite_fp32]"]
    ours, classic = build(*recipe), build(*recipe, "convert.method=onnx2tf", f"out={tmp_path / 'classic'}")

    assert_passed(ours)
    assert_passed(classic)
    assert (methods(ours), methods(classic)) == ({"direct"}, {"onnx2tf"})
    for target, artifact in ours.artifacts.items():
        for side in ("inputs", "outputs"):
            assert artifact["contract"][side] == classic.artifacts[target]["contract"][side]


def test_a_graph_that_the_lowering_refuses_goes_to_onnx2tf_whole(build, tmp_path):
    body = """(float[8] x, int64[1] start) => (float[3] y) { end = Add(start, three) y = Slice(x, start, end) }"""
    result = build(*onnx_recipe(onnx_model(HEADER + body, three=[3]), tmp_path), "targets=[saved_model,tflite_fp32]")

    assert_passed(result)
    assert methods(result) == {"onnx2tf"}
    assert result.artifacts["saved_model"]["contract"]["conversion"]["fault"]["op"] == "Slice"


def test_rounding_that_a_model_magnifies_starts_no_second_conversion(build):
    result = build(*factory("Cancelling", [1, 4, 8, 8]), "model.kwargs.size=30000", "targets=[tflite_fp32]")

    (line,) = (text for text in (result.out / "logs/convert.log").read_text().splitlines() if "example input" in text)
    assert line.startswith("direct: error") and float(line.split()[2]) > 1e-3


def test_a_long_recurrent_layer_reaches_every_format_with_the_same_bytes_each_time(build, tmp_path):
    body = "(float[130,1,2] x) => (float[130,1,1,3] y) { y = GRU<hidden_size=3>(x, w, r) }"
    model = onnx_model(HEADER + body, w=(1, 9, 2), r=np.full((1, 9, 3), 0.1, np.float32))
    recipe = [*onnx_recipe(model, tmp_path), "targets=[saved_model,pb,tflite_fp32]"]
    first, second = build(*recipe), build(*recipe, f"cache={tmp_path / 'other'}")

    assert_passed(first)
    assert [a["sha256"] for a in first.artifacts.values()] == [a["sha256"] for a in second.artifacts.values()]


def test_a_layout_that_onnx2tf_loses_is_kept(build):
    result = build(*factory("spectrogram_block", [1, 4, 32, 16]), "targets=[saved_model,tflite_fp32]")

    assert_passed(result)
    assert methods(result) == {"direct"}
    assert tflite_ops(result).count("TRANSPOSE") <= 4
