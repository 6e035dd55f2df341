"""ONNX files that cannot be converted are refused by the name of the module, with a remedy."""

import pytest

import edgebake
from edgebake.compiler.conversion.foreign_ops import refuse_foreign_ops
from edgebake.compiler.onnx.training_mode import refuse_training_and_randomness
from edgebake.records.errors import StageError
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe


def model_of(body, opset=17, output="float[2,4] y"):
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1'
    header = f"<ir_version: 8, opset_import: [{imports}]> net (float[2,4] x) => ({output})"
    return onnx_model(f"{header} {{ a = Relu(x) {body} }}", w=(4,))


@pytest.mark.parametrize(
    ("op", "remedy"),
    [
        ("com.microsoft.SkipLayerNormalization", "the file as it was before"),
        ("SimplifiedLayerNormalization", "the file as it was before"),
        ("com.microsoft.MatMulNBits", "4-bit ones. Start from the float model"),
        ("ai.onnx.ml.TreeEnsembleRegressor", "scikit-learn"),
    ],
)
def test_an_op_that_only_onnx_runtime_has(op, remedy):
    with pytest.raises(StageError, match=rf"in the module block\.1 .*{remedy}.*targets=\[onnx\]"):
        refuse_foreign_ops(model_of(f"y = {op}(a, w)"))


def test_the_onnx_target_is_still_built_from_such_a_file(build, tmp_path):
    result = build(*onnx_recipe(model_of("y = com.microsoft.BiasGelu(a, w)"), tmp_path), "targets=[onnx,tflite_fp32]")

    assert list(result.artifacts) == ["onnx"]
    assert "the BiasGelu node '/block.1/BiasGelu' in the module block.1 is one of ONNX Runtime's" in result.errors[0]


def test_the_map_that_a_scikit_learn_classifier_ends_with(build, tmp_path):
    model = model_of("y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1,2,3]>(a)", output="seq(map(int64, float)) y")
    with pytest.raises(edgebake.InputError, match=r"ZipMap node .* block\.1.*'zipmap': False"):
        build(*onnx_recipe(model, tmp_path), "targets=[onnx]")


@pytest.mark.parametrize(
    ("node", "opset"),
    [("y, m, v = BatchNormalization<training_mode=1>", 17), ("y, m, v, s, t = BatchNormalization", 12)],
)
def test_a_batch_norm_in_training_mode(node, opset):
    with pytest.raises(edgebake.InputError, match=r"training mode.* in the module block\.1 .*model\.eval"):
        refuse_training_and_randomness(model_of(f"{node}(a, w, w, w, w)", opset))
