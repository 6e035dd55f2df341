import ast
import re

import numpy as np
import onnx
import pytest

from edgebake.compiler.onnx.evaluating import relative_error
from edgebake.compiler.onnx.faults import Fault
from tests.compiler.conversion.helpers import onnx_model
from tests.compiler.sizes.opening import H, N, W, fixed_graph, in_int8, results_at_other_sizes

PICTURE = [(N, 4, H, W)]
WEIGHTS = {"k3": (4, 4, 3, 3), "k2": (4, 4, 2, 2), "k4": (4, 4, 4, 4), "k1": (4, 4, 1, 1), "grouped": (4, 1, 3, 3)}
WEIGHTS |= {"dense": (4, 4), "token": (1, 1, 4), "table": (1, 400, 4), "slopes": (4, 1, 1), "four": (4,)}
WEIGHTS |= {"gates": (1, 16, 4), "zero": np.float32(0), "three_values": (3,), "offset": np.float32(6)}
SHAPE = "s = Shape(x) n = Slice(s, [0], [1]) h = Slice(s, [2], [3]) w = Slice(s, [3], [4]) "
HALF = "half = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k3) "
TOKENS = SHAPE + "flat = Reshape(x, [0,4,-1]) t = Transpose<perm=[0,2,1]>(flat) "
LINEAR, NEAREST = 'mode="linear"', 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
# These need no shape at run time, so a delegate can take them whole.
WITH_CONSTANT_OPERANDS = {
    "stride 2": "y = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k3)",
    "stride 2, padded after": "y = Conv<strides=[2,2], pads=[0,0,1,1]>(x, k3)",
    "same upper": 'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, k3)',
    "dilated depthwise": "y = Conv<dilations=[2,2], pads=[2,2,2,2], group=4>(x, grouped)",
    "max pool": "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "max pool after relu": "r = Relu(x) y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r)",
    "max pool, ceil": "y = MaxPool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1>(x)",
    "max pool, ceil, padded": "y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)",
    "average": "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)",
    "average, ceil": "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
    "average, same": "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
    "average with zeros": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(x)",
    "squeeze and excitation": SHAPE + "m = GlobalAveragePool(x) to = Concat<axis=0>(n, [4]) f = Reshape(m, to)"
    " d = MatMul(f, dense) g = Sigmoid(d) back = Concat<axis=0>(n, [4,1,1]) e = Reshape(g, back) y = Mul(x, e)",
    "classifier": "m = GlobalMaxPool(x) f = Flatten(m) y = Gemm(f, dense)",
    "subsampling": "a = Slice(x, [1,0], [2147483647,-1], [2,3], [2,2]) y = PRelu(a, slopes)",
    "flip and crop": "a = Slice(x, [-1], [-2147483647], [3], [-1]) y = Slice(a, [0], [10], [2])",
    "reflection": 'y = Pad<mode="reflect">(x, [0,0,1,2,0,0,2,1])',
    "edge": 'y = Pad<mode="edge">(x, [0,0,1,2,0,0,2,1])',
    "pixel shuffle": 'y = DepthToSpace<blocksize=2, mode="CRD">(x)',
    "instance norm": "y = InstanceNormalization(x, four, four)",
}
WITH_COMPUTED_SIZES = {
    "same lower": 'y = Conv<strides=[2,2], auto_pad="SAME_LOWER">(x, k3)',
    "average without its pads": "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)",
    "transposed": "y = ConvTranspose<strides=[2,2]>(x, k2)",
    "transposed, same": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, k4)",
    "transposed, cropped": "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, k3)",
    "transposed, grouped": "y = ConvTranspose<strides=[2,2], group=4>(x, grouped)",
    "twice, nearest": f"y = Resize<{NEAREST}>(x, , [1.,1.,2.,2.])",
    "thrice, in ONNX's own mode": "y = Resize(x, , [1.,1.,3.,2.])",
    "half": f"y = Resize<{LINEAR}>(x, , [1.,1.,.5,.5])",
    "one and a half": f"y = Resize<{LINEAR}>(x, , [1.,1.,1.5,.75])",
    "corners": f'y = Resize<{LINEAR}, coordinate_transformation_mode="align_corners">(x, , [1.,1.,2.,1.5])',
    "skip": HALF + f"s = Shape(x) up = Resize<{LINEAR}>(half, , , s) y = Concat<axis=1>(up, x)",
    "skip by scales": HALF + "a = Shape(x) b = Shape(half) c = Cast<to=1>(a) d = Cast<to=1>(b) f = Div(c, d)"
    f" up = Resize<{NEAREST}>(half, , f) y = Add(up, x)",
    "padded skip": SHAPE + "p = MaxPool<kernel_shape=[3,3], strides=[3,3]>(x) up = ConvTranspose<strides=[3,3]>(p, k3)"
    " u = Shape(up) gap = Sub(s, u) before = Div(gap, [2]) after = Sub(gap, before)"
    " pads = Concat<axis=0>(before, after) wide = Pad(up, pads) y = Concat<axis=1>(x, wide)",
    "cropped skip": HALF + SHAPE + "up = ConvTranspose<strides=[2,2]>(half, k2) ends = Concat<axis=0>(h, w)"
    " cut = Slice(up, [0,0], ends, [2,3]) y = Add(cut, x)",
    "group norm": "s = Shape(x) g = Reshape(x, [0,4,-1]) z = InstanceNormalization(g, four, four) y = Reshape(z, s)",
    "scalar sizes": "s = Shape(x) three = Size(three_values) w = Gather(s, three) f = Cast<to=1>(w) c = Ceil(f)"
    " i = Cast<to=7>(c) u = Unsqueeze(i, [0]) to = Concat<axis=0>(u, [-1]) y = Reshape(x, to)",
    "channel shuffle": SHAPE + "to = Concat<axis=0>(n, [2,2], h, w) g = Reshape(x, to)"
    " t = Transpose<perm=[0,2,1,3,4]>(g) back = Concat<axis=0>(n, [-1], h, w) r = Reshape(t, back) y = Conv(r, k1)",
    "class token": TOKENS + "to = Concat<axis=0>(n, [1,4]) c = Expand(token, to) all = Concat<axis=1>(c, t)"
    " m = MatMul(all, dense) last = Gather<axis=1>(m, [-1]) first = Gather<axis=1>(m, [0]) y = Add(first, last)",
    "attention": TOKENS + "count = Mul(h, w) places = Slice(table, [0], count, [1]) e = Add(t, places)"
    " split = Concat<axis=0>(n, count, [2,2]) r = Reshape(e, split) q = Transpose<perm=[0,2,1,3]>(r)"
    " k = Transpose<perm=[0,2,3,1]>(r) l = MatMul(q, k) p = Softmax(l) o = MatMul(p, q)"
    " b = Transpose<perm=[0,2,1,3]>(o) y = Reshape(b, [0,0,4])",
}
ONLY_IN_FLOAT = {
    "coordinates": SHAPE + "i = Squeeze(w) f = Cast<to=1>(i) one = Exp(zero) r = Range(zero, f, one) d = Div(r, f)"
    " y = Add(x, d)",
    "causal mask": SHAPE + "to = Concat<axis=0>(h, w) ones = ConstantOfShape<value=float[1]{1}>(to)"
    " m = Trilu<upper=0>(ones) y = Mul(x, m)",
    "halves of an open axis": "a, b = Split<axis=3, num_outputs=2>(x) y = Concat<axis=3>(b, a)",
    "recurrent": "a = ReduceMean<keepdims=0>(x, [2,3]) b = Unsqueeze(a, [0]) c = Concat<axis=0>(b, b)"
    " all, y = LSTM<hidden_size=4>(c, gates, gates)",
}


def model_of(body):
    """A list in place of an operand becomes a constant."""
    lists = {}

    def named(match):
        numbers = np.array(ast.literal_eval(match[0]))
        lists[name := f"list_{len(lists)}"] = numbers.astype("f") if numbers.dtype.kind == "f" else numbers
        return name

    text = re.sub(r"(?<=, )\[[^]]*]", named, body)
    head = '<ir_version: 9, opset_import: ["": 19]> g (float[n,4,h,w] x) => (float[] y)'
    model = onnx_model(f"{head} {{ {text} }}", **WEIGHTS, **lists)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None))
    return model


@pytest.mark.parametrize("name", WITH_CONSTANT_OPERANDS | WITH_COMPUTED_SIZES | ONLY_IN_FLOAT)
def test_a_float_file_is_right_at_odd_and_even_sizes(name):
    model = model_of((WITH_CONSTANT_OPERANDS | WITH_COMPUTED_SIZES | ONLY_IN_FLOAT)[name])
    graph = fixed_graph(model, PICTURE)
    assert max(relative_error(*pair) for pair in results_at_other_sizes(model, PICTURE, graph)) < 2e-5
    assert name not in WITH_CONSTANT_OPERANDS or "SHAPE" not in [op.name for op in graph.ops]


@pytest.mark.parametrize("name", WITH_CONSTANT_OPERANDS | WITH_COMPUTED_SIZES)
def test_an_int8_file_is_right_at_odd_and_even_sizes(name):
    model = model_of((WITH_CONSTANT_OPERANDS | WITH_COMPUTED_SIZES)[name])
    graph = in_int8(fixed_graph(model, PICTURE), PICTURE)
    for wanted, found in results_at_other_sizes(model, PICTURE, graph):
        assert wanted.shape == found.shape and np.abs(wanted - found).mean() < 0.02 * np.ptp(wanted)


@pytest.mark.parametrize(
    ("body", "op"),
    [
        ('y = Resize<mode="cubic">(x, , [1.,1.,2.,2.])', "Resize"),
        ("m = GlobalAveragePool(x) y = Squeeze(m)", "Squeeze"),
        ("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "MaxPool"),
    ],
)
def test_an_op_that_needs_a_number_is_named(body, op):
    with pytest.raises(Fault, match=f"the {op} node"):
        fixed_graph(model_of(body), PICTURE)
