"""The chain through onnx2tf, and the fallback to it."""

import json
import os
import sys

import onnx
import pytest

from tests.compiler.conversion.helpers import assert_passed, methods, onnx_model, onnx_recipe, read_tflite, tflite_ops
from tests.conftest import CLASSIFIER
from tests.targets.devices.standin import put_on_path
from tests.test_install import installation

HEADER = '<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]> net '
NOT_LOWERED = 'a = Neg(x) b = com.microsoft.FusedConv<activation="Relu">(a, w) y = Abs(b)'


def not_lowered(spatial_axes):
    body = f"(float[1,4{',5' * spatial_axes}] x) => (float[1,2{',3' * spatial_axes}] y) {{ {NOT_LOWERED} }}"
    return onnx_model(HEADER + body, w=(2, 4, *[3] * spatial_axes))


def test_the_chain_reaches_int8_and_the_edge_tpu(build, pictures, other_pictures, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch)
    data = [f"calibration.path={pictures}", f"eval.path={other_pictures}"]
    targets = "targets=[saved_model,pb,tflite_fp16,tflite_dynamic,tflite_int8,edgetpu]"
    result = build(*CLASSIFIER, *data, "convert.method=onnx2tf", targets)

    assert result.errors == []
    assert methods(result) == {"onnx2tf"}
    compiled = result.artifacts.pop("edgetpu")
    for artifact in (*result.artifacts.values(), compiled["twin"]):
        assert artifact["verification"]["status"] in ("passed", "unverified")
    assert compiled["edgetpu"]["mapped_share"] == 1
    assert result.artifacts["tflite_int8"]["graph"]["float_ops"] == 0
    stages = [stage.name for stage in result.stages]
    assert stages.index("saved_model") < stages.index("convert")
    first = next(op for op in read_tflite(result, "tflite_int8").ops if op.name == "CONV_2D")
    assert (first.origin.module, first.origin.op) == ("0", "Conv")


@pytest.mark.parametrize(("spatial_axes", "op"), [(2, "CONV_2D"), (3, "CONV_3D")])
def test_an_op_that_is_not_lowered_goes_to_onnx2tf_alone(build, tmp_path, spatial_axes, op):
    """CONV_3D has no definition, so the SavedModel cannot be written from the converter's ops."""
    result = build(*onnx_recipe(not_lowered(spatial_axes), tmp_path), "targets=[saved_model,pb,tflite_fp32]")

    assert_passed(result)
    assert methods(result) == {"direct"}
    assert tflite_ops(result).count(op) == 1
    assert [each.origin.module for each in read_tflite(result).ops if each.name == op] == ["block.1"]
    assert "onnx2tf_top_k" in result.manifest["shims"]


def test_another_interpreter_converts_the_graph(build, tmp_path):
    body = "(float[1,4,6,8] x) => (float[1,2,4,6] y) { c = Conv(x, w) y = Relu(c) }"
    recipe = onnx_recipe(onnx_model(HEADER + body, w=(2, 4, 3, 3)), tmp_path)
    result = build(*recipe, f"convert.python={sys.executable}", "targets=[pb,tflite_fp32]")

    assert_passed(result)
    assert methods(result) == {"onnx2tf"}
    assert tflite_ops(result) == ["CONV_2D"]


def test_without_tensorflow_the_fallback_names_the_node_and_the_extra(tmp_path):
    onnx.save(not_lowered(2), tmp_path / "net.onnx")
    job = ["model=onnx", "model.path=net.onnx", "verify.noise=true", "targets=[tflite_fp32]", "cache=cache"]
    (error,) = installation(tmp_path, "tflite")("build", *job)["errors"]

    assert "the FusedConv node '/block.1/FusedConv' in the module block.1" in error
    assert "needs edgebake[onnx]" in error


def test_the_plain_route_does_not_import_tensorflow(cli, tmp_path):
    (tmp_path / "path").mkdir()
    (tmp_path / "path/tensorflow.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    recipe = onnx_recipe(onnx_model(HEADER + "(float[1,4] x) => (float[1,4] y) { y = Relu(x) }"), tmp_path)
    run = cli("build", *recipe, "targets=[tflite_fp16]", "--json", env=os.environ | {"PYTHONPATH": "path"})

    assert json.loads(run.stdout)["errors"] == []
    assert not (tmp_path / "imported").exists()
