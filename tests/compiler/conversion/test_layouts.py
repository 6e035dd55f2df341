"""Which 4-D inputs and outputs have their axes moved. Every axis has the same size, so only the graph can tell."""

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.conversion.layouts import as_converted
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.records.contract import Contract, Preprocessing, Tensor
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

FIRST, LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
WEIGHTS = {"w": (4, 4, 1, 1), "one": (1, 1, 1, 1), "m": (4, 4), "gain": (4,)}
SHAPES = {"plane": [1, 1, 4, 4], "column": [1, 4, 4, 1], "rows": [1, 4, 16], "whole": [1, 4, 4, 4], "flat": [1, 64]}
MOVED, PICTURE, KEPT = (None, [0, 2, 3, 1]), ("NHWC", None), (None, None)


def model_of(body, shape="1,4,4,4"):
    text = f'<ir_version: 8, opset_import: ["" : 17]> net (float[{shape}] x) => (float[?,?,?,?] y) {{ {body} }}'
    return onnx_model(text, **WEIGHTS, **SHAPES, twice=np.float32([1, 2, 2, 1]))


def layouts(body, shape="1,4,4,4", stated=None, **contract):
    model = onnx.shape_inference.infer_shapes(model_of(body, shape))
    outputs = [Tensor("y", [1, 4, 4, 4])]
    found = as_converted(model, Contract([Tensor("x", [1, 4, 4, 4], layout=stated)], outputs, outputs, **contract))
    return [(tensor.layout, tensor.permutation) for tensor in (*found.inputs, *found.outputs)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Conv(x, w)", [MOVED, MOVED]),
        (f"a = Mul(x, gain) b = {FIRST}(a) c = Conv(b, w) d = {LAST}(c) y = Softmax(d)", [PICTURE, PICTURE]),
        (f"a = Conv(x, w) b = {LAST}(a) y = MatMul(b, m)", [MOVED, PICTURE]),
        (f"a = {FIRST}(x) y = MaxPool<kernel_shape=[1,1]>(a)", [PICTURE, MOVED]),
        ("a = Conv(x, w) b = Reshape(a, rows) c = Transpose<perm=[0,2,1]>(b) y = Reshape(c, whole)", [MOVED, PICTURE]),
        (f"a = {FIRST}(x) b = LRN<size=3>(a) c = {LAST}(b) y = Conv(c, w)", [MOVED, MOVED]),
        ("y = LRN<size=3>(x)", [MOVED, MOVED]),
        ("y = Resize(x, , twice)", [PICTURE, PICTURE]),
        ("a = Conv(x, w) y = MatMul(a, m)", [MOVED, MOVED]),
        ("a = Conv(x, w) b = Reshape(a, flat) y = Reshape(b, whole)", [MOVED, MOVED]),
        (f"a = {FIRST}(x) b = Conv(a, w) c = Reshape(b, flat) y = Reshape(c, whole)", [PICTURE, KEPT]),
        ("y = MatMul(x, m)", [KEPT, KEPT]),
        ("a = Transpose<perm=[0,2,3,1]>(x) y = MatMul(x, a)", [KEPT, KEPT]),
        ("y = Tanh(x)", [MOVED, MOVED]),
    ],
)
def test_the_graph_decides(body, expected):
    assert layouts(body) == expected


def test_a_single_channel_moves_by_a_reshape():
    assert layouts("a = Reshape(x, plane) b = Conv(a, one) y = Reshape(b, column)", "1,4,4,1") == [PICTURE, PICTURE]


def test_a_picture_decides_where_no_convolution_does():
    fed = {"stated": "NCHW", "preprocessing": Preprocessing([4, 4])}

    assert layouts("y = MatMul(x, m)", **fed) == [("NHWC", MOVED[1]), MOVED]
    assert layouts(f"y = {LAST}(x)", **fed) == [("NHWC", MOVED[1]), PICTURE]
    assert layouts(f"a = {FIRST}(x) y = Conv(a, w)", **fed) == [PICTURE, MOVED]


def test_a_state_is_stored_alike_on_both_sides():
    body = "a = Conv(x, w) b = Reshape(a, flat) c = Reshape(b, whole) y = MatMul(c, m)"

    assert (layouts(body), layouts(body, state={"x": "y"})) == ([MOVED, KEPT], [MOVED, MOVED])


def test_channel_last_files_take_and_give_the_sources_arrays(build, tmp_path):
    model = model_of(f"a = {FIRST}(x) b = Conv(a, w) y = {LAST}(b)", "1,6,5,4")
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).normal(size=(32, 6, 5, 4)).astype("f"))
    targets = "targets=[tflite_fp32,tflite_int8,onnx_int8]"

    result = build(*onnx_recipe(model, tmp_path), f"calibration.path={tmp_path / 'x.npy'}", "quant=fast", targets)

    assert result.ok
    wanted = evaluate(model, [x[:1]])["y"]
    for target in result.artifacts:
        loaded = edgebake.load(result.out, target)
        assert [tensor.shape for tensor in (*loaded.contract.inputs, *loaded.contract.outputs)] == [[1, 6, 5, 4]] * 2
        np.testing.assert_allclose(loaded.run(x[:1])[0], wanted, atol=0.3)
    assert "TRANSPOSE" not in result.artifacts["tflite_fp32"]["graph"]["ops"]
