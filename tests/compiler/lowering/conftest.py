import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from edgebake.compiler.onnx.evaluating import evaluate, relative_error
from edgebake.records.errors import StageError


def convert_and_run(model, inputs):
    """The results and the ops of the TFLite file, and the results of its translation back to ONNX. Or the refusal."""
    from tools.conformance import run_flatbuffer, run_translated, to_tflite

    try:
        graph, contract, fed = to_tflite(model, inputs, may_fix=False)
    except StageError as refusal:
        return str(refusal)
    ops = [graph.op_name(op) for op in graph.ops]
    return run_flatbuffer(graph, contract, fed), ops, run_translated(graph, contract, fed)


@pytest.fixture(scope="package")
def lower():
    """Far quicker than a build. TensorFlow gets a process of its own, since other tests import torchvision."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda model, inputs: pool.submit(convert_and_run, model, inputs).result()


@pytest.fixture
def checked_ops(lower):
    """Asserts that a model's TFLite file equals ONNX Runtime, also once it is translated back, and gives its ops."""

    def check(model, inputs):
        outcome = lower(model, inputs)
        assert not isinstance(outcome, str), outcome
        for (name, expected), *found in zip(evaluate(model, inputs).items(), outcome[0], outcome[2], strict=True):
            assert [each.dtype for each in found] == [expected.dtype] * 2, name
            assert max(relative_error(expected, each) for each in found) < 2e-5, name
        return outcome[1]

    return check
