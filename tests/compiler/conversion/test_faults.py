import json

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.compiler.conversion.attempts import Attempt, closest
from edgebake.compiler.onnx.faults import Fault
from edgebake.config.compose import compose
from edgebake.planner.plan import make_plan
from edgebake.records.errors import StageError
from tests.compiler.conversion.helpers import assert_passed, factory, onnx_model, onnx_recipe
from tests.conftest import CLASSIFIER

HEADER = '<ir_version: 8, opset_import: ["" : 18]> net '
PLAIN = ["convert.method=onnx2tf", "targets=[saved_model]"]


def test_a_lost_layout_is_named_and_reproduced(build, tmp_path):
    result = build(*factory("spectrogram_block", [1, 4, 32, 16]), *PLAIN)

    node = "'/across.1/BatchNormalization' in the module across.1"
    assert result.exit_status == 3
    assert any(node in warning for warning in result.warnings)
    part = [node.op_type for node in onnx.load(result.out / "logs/fault.onnx").graph.node]
    assert part[-2:] == ["MatMul", "BatchNormalization"]
    evidence = [f"model.path={result.out}/logs/fault.onnx", f"eval.path={result.out}/logs/fault.npz"]
    again = build("model=onnx", *evidence, *PLAIN, f"out={tmp_path / 'trial'}")
    assert again.exit_status == 3
    assert any(node in warning for warning in again.warnings)


def test_an_op_that_nothing_converts_is_named_with_its_module(build, tmp_path):
    grams = "max_gram_length=1, min_gram_length=1, max_skip_count=0, ngram_counts=[0], ngram_indexes=[0,1]"
    counting = f'TfIdfVectorizer<mode="TF", {grams}, pool_int64s=[0,1]>'
    model = onnx_model(
        f"{HEADER} (float[1,6] x) => (float[1,2] y) {{ a = Cast<to=7>(x) b = {counting}(a) y = Neg(b) }}"
    )
    result = build(*onnx_recipe(model, tmp_path), "targets=[onnx,saved_model]")

    assert result.exit_status == 1
    assert "the TfIdfVectorizer node '/block.1/TfIdfVectorizer' in the module block.1" in result.errors[0]
    assert [node.op_type for node in onnx.load(result.out / "logs/fault.onnx").graph.node] == ["TfIdfVectorizer"]


def test_replacement_rules_reach_onnx2tf_and_wrong_values_are_traced_to_their_node(build, tmp_path):
    body = "(float[1,3,3] x) => (float[1,3,3] y) { a = Relu(x) b = Softmax<axis=2>(a) y = Exp(b) }"
    recipe = onnx_recipe(onnx_model(HEADER + body), tmp_path)

    def with_rule(name):
        rule = {"op_name": name, "param_target": "attributes", "param_name": "axis", "values": 0}
        (tmp_path / "rules.json").write_text(json.dumps({"operations": [rule]}))
        return [*recipe, f"convert.replacements={tmp_path / 'rules.json'}"]

    wrong = build(*with_rule("/block.1/Softmax"), *PLAIN)
    assert wrong.exit_status == 3
    assert any("'/block.1/Softmax' in the module block.1: its result differs" in text for text in wrong.warnings)
    assert np.load(wrong.out / "logs/fault.npz")["arr_0"].shape == (1, 1, 3, 3)

    repaired = build(*with_rule("/block.1/Softmax"), "targets=[saved_model]")
    assert_passed(repaired)
    assert repaired.artifacts["saved_model"]["contract"]["conversion"]["fault"]["module"] == "block.1"
    with pytest.raises(edgebake.InputError, match=r"Did you mean '/block\.1/Softmax'"):
        build(*with_rule("/block1/Softmax"), *PLAIN)


@pytest.mark.parametrize(
    ("target", "method", "steps"),
    [
        ("tflite_int8", "auto", ["onnx", "tflite_fp32"]),
        ("tflite_fp16", "auto", ["onnx", "tflite_fp32"]),
        ("pb", "auto", ["onnx", "saved_model"]),
        ("tflite_int8", "onnx2tf", ["onnx", "saved_model", "tflite_fp32"]),
    ],
)
def test_the_stages_at_which_a_target_may_first_diverge(pictures, target, method, steps):
    recipe = compose([*CLASSIFIER, f"calibration.path={pictures}", f"targets=[{target}]", f"convert.method={method}"])
    (deliverable,) = make_plan(recipe).deliverables
    deliverable.trace()

    assert [point.step for point in deliverable.checkpoints] == steps


def test_when_no_result_is_right_the_closest_is_kept():
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    attempts = [
        Attempt("fails", problem=Fault(node, "it fails")),
        Attempt("far", "result", 0.8, Fault(node, "it is far off")),
        Attempt("near", "result", 0.008, StageError("it is a little off")),
    ]
    assert closest(attempts).name == "near"
    assert closest([*attempts, Attempt("sound, but for rounding", "result", 0.3)]).problem is None


def test_an_interpreter_without_the_converter_is_refused_while_planning(tmp_path):
    (tmp_path / "python").write_text("#!/bin/sh\nexit 1")
    (tmp_path / "python").chmod(0o755)
    with pytest.raises(edgebake.InputError, match="not a Python with onnx2tf"):
        edgebake.plan([*factory("Cube", [1, 8, 8, 8]), f"convert.python={tmp_path / 'python'}"])


@pytest.mark.parametrize(
    ("change", "status"),
    [("model.kwargs.size=1000", 0), ("target.onnx.max_error=5e-5", 3), ("model.kwargs={size:1,fault:0.001}", 3)],
)
def test_only_the_originals_own_rounding_excuses_an_error(build, change, status):
    result = build(*factory("Cancelling", [1, 4, 8, 8]), "input=unit", "targets=[onnx]", change)

    assert 1e-4 < result.artifacts["onnx"]["verification"]["outputs"][0]["relative_error"] < 2e-3
    assert result.exit_status == status
    assert any("accepted, because float rounding" in warning for warning in result.warnings) == (status == 0)
