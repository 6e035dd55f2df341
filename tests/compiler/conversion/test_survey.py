import json

import onnx
import pytest

from edgebake.cli.main import main
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]> net (float[1,3,H,W] x) => (float[1,3,H,W] y)'


@pytest.fixture
def inspect(warm_workers, tmp_path, capsys):
    def run(body, *words):
        onnx.save(onnx_model(f"{HEADER} {{ {body} }}"), tmp_path / "net.onnx")
        status = main(["inspect", str(tmp_path / "net.onnx"), *words])
        return status, "".join(capsys.readouterr())

    return run


def test_it_names_the_ops_that_will_not_quantize(inspect):
    status, said = inspect("a = Relu(x) b = Sin(a) y = Sigmoid(b)", "input.size=[8,6]", "--json")

    found = json.loads(said)
    assert (status, found["conversion_error"], found["ops"]) == (0, None, {"Relu": 1, "Sigmoid": 1, "Sin": 1})
    assert found["outputs"] == [{"name": "y", "shape": [1, 3, 8, 6], "dtype": "float32"}]
    assert found["not_quantized"] == [{"op": "SIN", "places": ["block.1/Sin"]}]


def test_it_names_every_node_that_will_not_convert(inspect):
    status, said = inspect("a = ai.onnx.ml.Binarizer(x) b = Neg(a) y = ai.onnx.ml.Binarizer(b)", "input.size=[8,6]")

    assert status == 0
    assert "Binarizer at /block.0/Binarizer, /block.2/Binarizer" in said
    assert "It will not convert." in said


def test_it_asks_for_a_size_that_the_file_leaves_open(inspect):
    status, said = inspect("y = Relu(x)")

    assert status == 2
    assert "Give a size that fits it with input.size" in said
