import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.onnx.evaluating import evaluate, relative_error
from edgebake.compiler.onnx.preparing import opset_of, upgraded
from edgebake.compiler.onnx.randomness import refuse_randomness
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

X = np.random.default_rng(0).normal(size=(2, 3, 6, 8)).astype("f")
RETIRED = [
    "Affine<alpha=0.5,beta=2.0>",
    "Crop<border=[1,2,3,0]>",
    "Crop<border=[1,2,0,0],scale=[3,4]>",
    "ImageScaler<scale=0.5,bias=[0.0,0.1,0.2]>",
    "MeanVarianceNormalization",
    "MeanVarianceNormalization<across_channels=1,normalize_variance=0>",
    "ParametricSoftplus<alpha=0.5,beta=2.0>",
    "Scale<scale=3.0>",
    "ScaledTanh<alpha=0.5,beta=2.0>",
    "ThresholdedRelu<alpha=0.3>",
]


def model_of(body, opset=17, functions="", **weights):
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "own" : 1]> net (float[2,3,6,8] x) => (float[?,?,?,?] y)'
    return onnx_model(f"{header} {{ {body} }} {functions}", **weights)


@pytest.mark.parametrize(("op", "opset"), [*((op, 8) for op in RETIRED), (RETIRED[3], 6), (RETIRED[4], 6)])
def test_a_retired_op_is_upgraded_to_what_onnx_runtime_computes(op, opset):
    model = upgraded(model_of(f"y = {op}(x)", opset))

    assert opset_of(model) == 13
    assert relative_error(evaluate(model_of(f"y = {op}(x)", 8), [X])["y"], evaluate(model, [X])["y"]) < 1e-6


def test_a_file_of_retired_ops_builds_with_no_rewrite_left_out(build, tmp_path):
    body = f"a = {RETIRED[3]}(x) b = Conv(a, w) c = {RETIRED[8]}(b) y = DynamicSlice(c, start, end, axis)"
    model = model_of(body, 9, w=(4, 3, 1, 1), start=[1], end=[5], axis=[3])
    model.opset_import.pop()

    result = build(*onnx_recipe(model, tmp_path), "targets=[tflite_fp32]")

    assert result.ok
    assert not any("left out" in warning for warning in result.warnings)
    assert relative_error(evaluate(model, [X])["y"], edgebake.load(result.out, "tflite_fp32").run(X)[0]) < 1e-5


BRANCH = (
    "then_branch = a () => (float[] u) { u = RandomUniformLike(x) }, else_branch = b () => (float[] v) { v = Neg(x) }"
)
NOISY = '<domain: "own", opset_import: ["" : 17]> Noisy (a) => (b) { b = RandomNormalLike(a) }'


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("n = RandomUniform<shape=[8]>() y = Add(x, n)", "the RandomUniform node '/block.0/RandomUniform'"),
        ("p = Sigmoid(x) y = Bernoulli(p)", "the Bernoulli node '/block.1/Bernoulli'"),
        ("y = Dropout(x, half, yes)", r"the Dropout node .* model\.eval"),
        (f"y = If<{BRANCH}>(yes)", "a RandomUniformLike inside the If node"),
        ("y = own.Noisy(x)", "a RandomNormalLike inside the Noisy node"),
        ("y = Dropout(x, half, no)", None),
        ("unused = RandomNormalLike(x) y = Neg(x)", None),
    ],
)
def test_only_a_node_that_makes_the_outputs_random_is_refused(body, named):
    model = model_of(body, functions=NOISY, half=np.float32(0.5), yes=True, no=False)
    if named:
        with pytest.raises(edgebake.InputError, match=named):
            refuse_randomness(model)
    else:
        refuse_randomness(model)
        np.testing.assert_array_equal(*(evaluate(model, [X])["y"] for _ in range(2)))


def test_the_remedy_for_a_random_node_works(build, tmp_path):
    model = onnx.shape_inference.infer_shapes(model_of("n = RandomNormalLike(x) y = Add(x, n)"))
    job = [*onnx_recipe(model, tmp_path), "targets=[onnx]"]

    with pytest.raises(edgebake.InputError, match=r"RandomNormalLike.*model\.inputs=\[n\]"):
        build(*job)
    result = build(*job, "model.inputs=[n]")

    assert result.ok
    assert {tensor["name"] for tensor in result.artifacts["onnx"]["contract"]["inputs"]} == {"x", "n"}
