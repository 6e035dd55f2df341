import numpy as np
import pytest

import edgebake
from tests.compiler.conversion.helpers import assert_passed, factory, onnx_model, onnx_recipe, tflite_ops
from tests.conftest import MODELS

FLOAT = "targets=[onnx,saved_model,pb,tflite_fp32]"


def test_a_picture_and_a_vector_give_two_outputs_of_one_shape(build, tmp_path):
    random = np.random.default_rng(0)
    image, speed = random.random((40, 3, 24, 40), np.float32), random.random((40, 5), np.float32)
    np.savez(tmp_path / "rows.npz", speed=speed, image=image)
    result = build(*factory("TwoInTwoOut", [1, 3, 24, 40], [1, 5]), f"calibration.path={tmp_path / 'rows.npz'}")

    assert_passed(result)
    for target in ("onnx", "saved_model", "pb", "tflite_fp32", "tflite_int8"):
        model = edgebake.load(result.out, target)
        zebra, aardvark = model.run({"speed": speed[:2], "image": image[:2]})
        assert (model.input_names, model.output_names) == (["image", "speed"], ["zebra", "aardvark"])
        assert zebra.shape == (2, 8, 12, 20)
        assert zebra.min() < -0.05 < aardvark.min()


@pytest.mark.parametrize(("channels", "height", "width"), [(1, 96, 160), (4, 160, 96)])
def test_pictures_of_any_size_and_depth_calibrate(build, pictures, channels, height, width):
    result = build(
        "model=torch",
        f"model.factory={MODELS}:classifier",
        f"model.kwargs={{channels:{channels}}}",
        f"model.input_shapes=[[1,{channels},{height},{width}]]",
        f"calibration.path={pictures}",
        "input=unit",
        "targets=[tflite_fp32,tflite_int8]",
    )

    assert_passed(result)
    assert result.artifacts["tflite_int8"]["contract"]["inputs"][0]["shape"] == [1, height, width, channels]
    found = edgebake.load(result.out, "tflite_int8").predict([pictures / "000.png", np.zeros((9, 7, 3), np.uint8)])
    assert [len(labels) for labels in found["pred_labels"]] == [10, 10]
    assert all((np.diff(scores) <= 0).all() for scores in found["pred_scores"])


def test_ranks_from_zero_to_five(build):
    result = build(*factory("Ranks", [4], [1, 3, 4], [1, 2, 3, 5, 4]), FLOAT)

    assert_passed(result)
    outputs = edgebake.load(result.out, "tflite_fp32").run(np.ones(4), np.ones((1, 3, 4)), np.ones((1, 2, 3, 5, 4)))
    assert [output.shape for output in outputs] == [(), (1, 3, 4), (1, 2, 5, 4), (1, 2, 3, 5, 4)]


def test_tensors_whose_shape_hides_their_layout(build):
    assert_passed(build(*factory("Cube", [1, 8, 8, 8]), FLOAT))


def test_grouped_and_depthwise_convolutions_stay_one_op_each(build, pictures):
    result = build(*factory("grouped", [1, 4, 16, 16]), f"calibration.path={pictures}", "input=unit")

    assert_passed(result)
    for target in ("tflite_fp32", "tflite_int8"):
        assert [op for op in tflite_ops(result, target) if "CONV" in op] == ["CONV_2D", "DEPTHWISE_CONV_2D"]


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_attention_with_either_exporter(build, pictures, exporter):
    result = build(
        *factory("Attention", [1, 3, 32, 32]),
        f"onnx.exporter={exporter}",
        f"calibration.path={pictures}",
        "input=unit",
        "targets=[onnx,tflite_fp32,tflite_int8]",
    )

    assert_passed(result)
    assert result.artifacts["tflite_int8"]["size"] < result.artifacts["tflite_fp32"]["size"] / 2
    assert {"GELU", "BATCH_MATMUL"} <= set(tflite_ops(result))


def test_two_saved_models_are_open_in_one_process(build, tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> f (float[1,2] x) => (float[1,2] y) { y = Mul(x, k) }'
    recipes = (onnx_recipe(onnx_model(text, k=np.float32(k)), tmp_path) for k in (2, 3))
    outs = [build(*words, "targets=[saved_model]", f"out={tmp_path / str(n)}").out for n, words in enumerate(recipes)]
    models = [edgebake.load(out, "saved_model") for out in outs]

    assert [model.run(np.ones((1, 2)))[0].tolist() for model in models] == [[[2, 2]], [[3, 3]]]
