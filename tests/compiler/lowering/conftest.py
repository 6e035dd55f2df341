import pytest

from edgebake.compiler.onnx.evaluating import evaluate, relative_error
from tools.conformance import run_with, to_graph


@pytest.fixture
def lower():
    """Gives the results of a model's TFLite file, its ops, and the results of the ONNX writer's model."""

    def convert_and_run(model, inputs):
        graph, fed = to_graph(model, inputs, may_fix=False)
        return run_with("tflite", graph, fed), [op.name for op in graph.ops], run_with("onnx", graph, fed)

    return convert_and_run


@pytest.fixture
def checked_ops(lower):
    """Asserts that both of those results equal ONNX Runtime's for the model itself, and gives the ops."""

    def check(model, inputs):
        in_tflite, ops, in_onnx = lower(model, inputs)
        for (name, expected), *found in zip(evaluate(model, inputs).items(), in_tflite, in_onnx, strict=True):
            assert [each.dtype for each in found] == [expected.dtype] * 2, name
            assert max(relative_error(expected, each) for each in found) < 2e-5, name
        return ops

    return check
