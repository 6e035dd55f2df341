import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import edgebake
from tests.compiler.conversion.helpers import assert_passed, factory
from tests.conftest import CLASSIFIER

READ_PB = """
import json, sys
from tensorflow.core.framework.graph_pb2 import GraphDef
graph = GraphDef.FromString(open(sys.argv[1], "rb").read())
print(json.dumps([{node.name: node.op for node in graph.node}, len(graph.library.function)]))
"""


def test_the_frozen_graph_has_no_calls_and_its_recorded_nodes(build):
    result = build(*CLASSIFIER, "targets=[pb]")
    read = subprocess.run([sys.executable, "-c", READ_PB, result.out / "model.pb"], capture_output=True, check=True)
    ops, functions = json.loads(read.stdout)

    contract = result.artifacts["pb"]["contract"]
    assert ops[contract["inputs"][0]["node"].removesuffix(":0")] == "Placeholder"
    assert contract["outputs"][0]["node"].removesuffix(":0") in ops
    assert "Conv2D" in ops.values()
    assert not functions
    assert not [op for op in ops.values() if "Call" in op or "Variable" in op or op == "NoOp"]
    assert not {"EnsureShape", "Fill"} & set(ops.values())  # which OpenCV lacks


def test_a_fresh_worker_and_a_warm_one_write_the_same_bytes(build, cli, tmp_path):
    recipe = [*CLASSIFIER, "targets=[onnx,saved_model,pb,tflite_fp32]"]
    build(*factory("Cube", [1, 8, 8, 8]), "targets=[saved_model,tflite_fp32]", f"cache={tmp_path / 'warm'}")
    warm = build(*recipe, f"cache={tmp_path / 'warm'}")
    assert cli("build", *recipe, "cache=fresh", "out=second").returncode == 0

    fresh = json.loads((tmp_path / "second/manifest.json").read_text())["artifacts"]
    assert {name: a["sha256"] for name, a in fresh.items()} == {name: a["sha256"] for name, a in warm.artifacts.items()}


def test_flex_ops_are_refused_unless_asked_for(build, tmp_path):
    recipe = [*factory("needs_flex", [1, 3, 3]), "targets=[tflite_fp32]"]
    (refusal,) = build(*recipe).errors
    assert "MatrixDeterminant, first at the Det node '/1/Det' in the module 1" in refusal
    assert "tflite.allow_flex=true" in refusal

    np.save(tmp_path / "rows.npy", np.random.default_rng(0).random((9, 3, 3), np.float32))
    for_int8 = build(*recipe, "targets=[tflite_int8]", f"calibration.path={tmp_path / 'rows.npy'}").errors
    assert "MatrixDeterminant, first at the Det node" in for_int8[0]

    assert_passed(build(*recipe, "targets=[saved_model,pb]"))
    allowed = build(*recipe, "tflite.allow_flex=true")
    assert allowed.artifacts["tflite_fp32"]["verification"]["status"] == "not_run"
    assert b"FlexMatrixDeterminant" in (allowed.out / "model_fp32.tflite").read_bytes()


def test_a_users_rewrite_is_applied_and_verified(build, tmp_path):
    (tmp_path / "edits.py").write_text(
        "def rename(graph):\n    graph.nodes[0].name = 'mine'\n"
        "def spoil(graph):\n    next(n for n in graph.nodes if n.op == 'Relu').op = 'Abs'\n"
    )
    result = build(*CLASSIFIER, "targets=[onnx]", f"onnx.rewrites=[{tmp_path}/edits.py:rename]", "onnx.opset=13")
    assert_passed(result)
    model = onnx.load(result.out / "model.onnx")
    assert (model.graph.node[0].name, model.opset_import[0].version) == ("mine", 13)

    spoiled = build(*CLASSIFIER, "targets=[onnx]", f"onnx.rewrites=[{tmp_path}/edits.py:spoil]")
    assert spoiled.exit_status == 3
    assert "The conversion to onnx changed the outputs" in spoiled.errors[0]


def test_onnx_runtime_takes_providers_and_options(build):
    result = build(
        *CLASSIFIER,
        "targets=[onnx]",
        "runtime.providers=[CUDAExecutionProvider,CPUExecutionProvider]",
        "runtime.session_options={graph_optimization_level:ORT_ENABLE_BASIC}",
        "onnx.metadata={author:me}",
    )
    assert result.artifacts["onnx"]["verification"]["runtime"]["provider"] == "CPUExecutionProvider"
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        model = edgebake.load(result.out, "onnx")
    assert (model.provider, model.metadata["author"]) == ("CPUExecutionProvider", "me")
    assert (model.input_names, model.output_names) == (["input"], ["output_0"])
    assert model.runner._session.get_session_options().graph_optimization_level.name == "ORT_ENABLE_BASIC"
    for options, message in [
        ({"providers": ["CUDAExecutionProvder"]}, "Did you mean 'CUDAExecutionProvider'"),
        ({"session_options": {"intra_op_threads": 1}}, "Did you mean 'intra_op_num_threads'"),
        ({"session_options": {"execution_mode": "fast"}}, "ORT_PARALLEL"),
    ]:
        with pytest.raises(edgebake.InputError, match=message):
            edgebake.load(result.out, "onnx", **options)


def test_a_tflite_file_runs_without_either_framework(build, pictures):
    result = build(*CLASSIFIER, "input=unit", "targets=[tflite_fp32]")
    script = (
        "import sys, edgebake; edgebake.load(sys.argv[1], 'tflite_fp32').predict(sys.argv[2]);"
        "print({'torch', 'tensorflow', 'onnxruntime', 'hydra'} & sys.modules.keys())"
    )
    run = subprocess.run([sys.executable, "-c", script, result.out, pictures / "000.png"], capture_output=True)
    assert run.stdout.strip() == b"set()"

    model = edgebake.load(result.out, "tflite_fp32")
    with pytest.raises(edgebake.InputError, match=r"takes input \[1, 3, 32, 32\], in the original model's axis order"):
        model.run(np.zeros((1, 32, 32, 3)))
    with pytest.raises(edgebake.InputError, match="uint8"):
        model.predict(np.zeros((32, 32, 3)))
    with pytest.raises(edgebake.InputError, match="providers"):
        edgebake.load(result.out, "tflite_fp32", providers=["CPUExecutionProvider"])
