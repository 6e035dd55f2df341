"""What spares copies of a model's weights gives the same models as the libraries do."""

import copy

import numpy as np
import onnx
import onnx.parser
import onnxslim
import pytest

from edgebake.compiler.onnx.evaluating import evaluate, evaluate_each
from edgebake.compiler.onnx.slimming import slimmed
from edgebake.compiler.onnx.weights import (
    infer_shapes,
    restore_weights,
    save,
    save_with_external_weights,
    to_bytes,
    without_weights,
)

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net (float[1,64,3,3] x) => (float[?,?,?,?] y)'
BODIES = {
    "untouched": "a = Conv(x, w) i = Identity(a) y = Relu(i)",
    "equal but for the weights": "a = Conv(x, w) b = Conv(x, other) y = Sub(a, b)",
    "fused": "a = Conv(x, w) y = BatchNormalization(a, gain, gain, gain, gain)",
    "folded": "s = Shape(x) ones = ConstantOfShape<value=float[1] {1}>(s) a = Conv(ones, w) y = Add(x, a)",
    "read otherwise too": "a = Conv(x, w) n = Neg(w) y = Conv(a, n)",
}


def model_of(body):
    model, random = onnx.parser.parse_model(f"{HEADER} {{ {body} }}"), np.random.default_rng(0)
    for name, shape in {"w": (64, 64, 1, 1), "other": (64, 64, 1, 1), "gain": (64,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), name))
    onnx.helper.set_model_props(model, {"key": "value"})
    return model


@pytest.mark.parametrize("name", BODIES)
def test_slimming_and_shape_inference_give_what_they_give_on_the_whole_model(name):
    model, before = model_of(BODIES[name]), model_of(BODIES[name])

    assert slimmed(model) == onnxslim.slim(copy.deepcopy(model))
    assert model == before
    infer_shapes(model)
    assert model == onnx.shape_inference.infer_shapes(before)


def test_weights_are_taken_out_and_put_back(tmp_path):
    model = model_of(BODIES["equal but for the weights"])

    light, removed = without_weights(model)

    assert light.ByteSize() < 1000 < model.ByteSize()
    save(light, tmp_path / "model.onnx", removed)
    assert onnx.load(tmp_path / "model.onnx") == model
    restore_weights(light, removed)
    assert light == model


def test_a_model_is_read_back_as_it_was_saved(tmp_path):
    model = model_of(BODIES["fused"])

    save(model, file := tmp_path / "model.onnx")

    assert onnx.load(file) == model
    assert file.read_bytes() == to_bytes(model)
    assert file.stat().st_size == model.ByteSize()


def test_a_large_model_gives_the_same_results_through_files(tmp_path, monkeypatch):
    model = model_of(BODIES["equal but for the weights"])
    x = np.random.default_rng(0).random([dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim], "f")
    expected = evaluate(model, [x], ["a"])
    monkeypatch.setattr("edgebake.compiler.onnx.weights._MOST_ELEMENTS_AS_BYTES", 0)

    np.testing.assert_equal(evaluate(model, [x], ["a"]), expected)
    save_with_external_weights(model, file := tmp_path / "model.onnx")
    assert file.stat().st_size < 1000
    np.testing.assert_equal(evaluate_each(file, [[x]])[0]["y"], expected["y"])


def test_a_description_in_another_encoding_does_no_harm():
    model = model_of(BODIES["untouched"])
    model.doc_string = "QQQ"
    foreign = onnx.load_from_string(model.SerializeToString().replace(b"QQQ", b"\xe9t\xe9"))

    assert onnx.load_from_string(to_bytes(foreign)).graph == model.graph
