import pytest

from tests.compiler.lowering.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(50))
def test_a_random_graph_equals_onnx_runtime(checked_ops, seed):
    checked_ops(*random_graph(seed))
