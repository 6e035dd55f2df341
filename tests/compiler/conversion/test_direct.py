"""The convert stage's own checks, and the graph that it writes."""

import numpy as np
import pytest

import edgebake
from edgebake.compiler.conversion import direct
from edgebake.compiler.conversion.attempts import Source, try_method
from edgebake.compiler.ir import ops
from edgebake.compiler.onnx.reference import Reference
from edgebake.compiler.passes.base import rewrite, run
from edgebake.compiler.tflite.reader import read
from edgebake.engine.stage import Job
from edgebake.records.contract import Contract, Tensor
from tests.compiler.conversion.helpers import assert_passed, onnx_model, onnx_recipe

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net '


def converted(body, folder):
    model = onnx_model(f"{HEADER} (float[1,4] x) => (float[1,4] y) {{ {body} }}")
    source = Source(model, Reference(model, [np.float32([[1, -2, 3, 0.5]])]), [None], [None])
    attempt, job = try_method(source, "direct", lambda source: direct.convert(None, source)), Job({}, folder)
    attempt.converted.write(job, Contract([Tensor("x", [1, 4])], [], []))
    return attempt, job.warnings, read(folder / "model.tflite")


@rewrite(ops.Sin)
def wrong_values(builder, op):
    builder.add(ops.Cos([op.x]), op.result)


@rewrite(ops.Sin)
def raises(builder, op):
    raise KeyError("lost")


@pytest.mark.parametrize("guilty", [wrong_values, raises])
def test_a_pass_that_spoils_the_graph_is_left_out_alone(monkeypatch, tmp_path, guilty):
    passes = [guilty, *direct.OPTIMIZATIONS]
    monkeypatch.setattr(direct, "OPTIMIZATIONS", passes)
    monkeypatch.setattr(direct, "optimize", lambda graph: run(passes, graph))
    attempt, (warning,), graph = converted("a = Sin(x) b = Add(a, x) y = Relu(b)", tmp_path)

    assert attempt.problem is None
    assert f"'{guilty.name}' was left out" in warning
    assert [op.name for op in graph.ops] == ["SIN", "ADD"]


def test_results_are_named_after_their_origins(tmp_path):
    _, warnings, graph = converted("a = Sin(x) y = Tan(a)", tmp_path)

    assert warnings == []
    assert [op.result.name for op in graph.ops] == ["block.0/Sin", "block.1/Tan", "block.1/Tan_1", "block.1/Tan_2"]
    assert [op.origin.module for op in graph.ops] == ["block.0", "block.1", "block.1", "block.1"]


def test_outputs_may_be_constant_equal_or_an_input(build, tmp_path):
    ends = "(float[1,4] x) => (float[1,4] a, float[1,4] b, float[1,4] same, float[2] fixed)"
    model = onnx_model(f"{HEADER}{ends} {{ a = Relu(x) b = Relu(x) same = Identity(x) fixed = Neg(k) }}", k=(2,))
    result = build(*onnx_recipe(model, tmp_path), "targets=[saved_model,pb,tflite_fp32,tflite_fp16]")

    assert_passed(result)
    for target in result.artifacts:
        assert edgebake.load(result.out, target).output_names == ["a", "b", "same", "fixed"]


def test_an_output_without_elements_is_refused_for_tflite_alone(build, tmp_path):
    body = "(float[1,4] x) => (float[1,4] y, float[0,4] none) { y = Relu(x) none = Slice(x, zero, zero) }"
    result = build(*onnx_recipe(onnx_model(HEADER + body, zero=[0]), tmp_path), "targets=[saved_model,tflite_fp32]")

    assert list(result.artifacts) == ["saved_model"]
    assert "The output none has no elements" in result.errors[0]
