import numpy as np
import pytest
import torch
from PIL import Image

import edgebake
from tests.compiler.conversion.helpers import assert_passed
from tests.models import settled


def test_timm_takes_fine_tuned_weights_and_its_own_preprocessing(build, tmp_path, pictures):
    import timm

    module = settled(timm.create_model("test_resnet", num_classes=7), (1, 3, 160, 160))
    torch.save(module.state_dict(), tmp_path / "tuned.pth")
    result = build("model=timm", "model.name=test_resnet", f"model.weights={tmp_path / 'tuned.pth'}", "targets=[onnx]")

    assert_passed(result)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(transform(Image.open(pictures / "000.png"))[None])[0].softmax(0).detach().sort(descending=True)
    found = edgebake.load(result.out, "onnx").predict(pictures / "000.png")
    np.testing.assert_allclose(found["pred_scores"][0], expected.values, atol=1e-5)
    assert found["pred_labels"][0].tolist() == expected.indices.tolist()


def test_torchvision_takes_fine_tuned_weights_and_its_own_preprocessing(build, tmp_path, pictures):
    from torchvision import models

    module = settled(models.squeezenet1_1(num_classes=7), (1, 3, 64, 64))
    torch.save(module.state_dict(), tmp_path / "w.pth")
    result = build(
        "model=torchvision", "model.name=squeezenet1_1", f"model.weights={tmp_path / 'w.pth'}", "targets=[onnx]"
    )

    assert_passed(result)
    batch = models.SqueezeNet1_1_Weights.DEFAULT.transforms()(Image.open(pictures / "001.png"))[None]
    found = edgebake.load(result.out, "onnx").predict(pictures / "001.png")
    np.testing.assert_allclose(found["pred_scores"][0][::-1], module(batch)[0].softmax(0).detach().sort()[0], atol=1e-5)


def test_a_model_yaml_builds_and_says_that_its_weights_are_random(build):
    result = build("model=ultralytics", "model.weights=yolov8n-cls.yaml", "input.size=[32,64]", "targets=[onnx]")

    assert result.status == "unverified", result.errors
    assert "model.weights=FILE" in edgebake.load(result.out, "onnx").contract.random_weights


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (["model=timm", "model.name=resnet_18"], "Did you mean 'resnet18'"),
        (["model=timm", "model.name=resnet18.a1_in1"], "Did you mean 'resnet18.a1_in1k'"),
        (["model=torchvision", "model.name=mobilenetv2"], "Did you mean 'mobilenet_v2'"),
        (["model=ultralytics", "model.weights=yolov8n.yaml", "input.size=[100,64]"], r"Try input.size=\[96,64\]"),
    ],
)
def test_mistakes_get_a_suggestion(build, recipe, message):
    with pytest.raises(edgebake.InputError, match=message):
        build(*recipe, "targets=[onnx]")


def test_weights_that_timm_reads_itself_count_and_a_random_last_layer_is_named(build, tmp_path):
    import timm

    module, path = settled(timm.create_model("test_resnet"), (1, 3, 32, 32)), tmp_path / "best.pth"
    job = ["model=timm", "model.name=test_resnet", "input.size=[32,32]", "targets=[onnx]", "onnx.slim=false"]
    for bias in (100, -100):
        module.fc.bias.data[:] = bias
        torch.save(module.state_dict(), path)
        result = build(*job, "model.pretrained=false", f"+model.kwargs.checkpoint_path={path}")
        assert edgebake.load(result.out, "onnx").run(np.zeros((1, 3, 32, 32)))[0].mean() == pytest.approx(bias, abs=10)
        assert not edgebake.load(result.out, "onnx").contract.random_weights

    result = build(*job, "model.num_classes=7", f"+model.kwargs.pretrained_cfg_overlay.file={path}")
    assert ": fc.weight, fc.bias. " in edgebake.load(result.out, "onnx").contract.random_weights
