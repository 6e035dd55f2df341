import numpy as np
import pytest
import torch
from PIL import Image

import edgebake
from tests.compiler.conversion.helpers import assert_passed
from tests.sources.texts import SIZES

transformers = pytest.importorskip("transformers")


def built(build, folder, module, processor, *overrides):
    module.save_pretrained(folder)
    processor.save_pretrained(folder)
    result = build("model=transformers", f"model.name={folder}", "verify.count=4", *overrides)
    assert_passed(result)
    return edgebake.load(result.out, next(iter(result.artifacts)))


def test_a_classifier_predicts_as_with_its_own_processor(build, tmp_path, pictures):
    config = transformers.ViTConfig(image_size=32, initializer_range=0.2, id2label=dict(enumerate("abc")), **SIZES)
    module = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.2, 0.4, 0.6])
    model = built(build, tmp_path / "vit", module, processor, "targets=[onnx]")

    image = Image.open(pictures / "000.png").resize((32, 32))
    expected = module(**processor(image, return_tensors="pt")).logits[0].softmax(0).detach().sort(descending=True)
    np.testing.assert_allclose(model.predict(np.asarray(image))["pred_scores"][0], expected.values, atol=1e-5)
    assert model.labels == ["a", "b", "c"]


def test_a_model_of_patches_takes_a_picture_and_several_classes_get_a_sigmoid_each(build, tmp_path, pictures):
    torch.manual_seed(0)
    vision = SIZES | {"patch_size": 8, "num_patches": 4}
    config = transformers.Siglip2Config(vision_config=vision, num_labels=3, problem_type="multi_label_classification")
    module = transformers.Siglip2ForImageClassification(config).eval()
    torch.nn.init.normal_(module.classifier.weight, std=0.3)
    processor = transformers.Siglip2ImageProcessor(patch_size=8, max_num_patches=13)
    model = built(build, tmp_path / "siglip", module, processor, "targets=[tflite_fp32]", "input.size=[24,32]")

    image = Image.open(pictures / "000.png").resize((32, 24))
    expected = module(**processor(image, return_tensors="pt")).logits[0].sigmoid().detach().sort(descending=True)
    np.testing.assert_allclose(model.predict(np.asarray(image))["pred_scores"][0], expected.values, atol=1e-5)


def test_detr_predicts_as_with_its_own_processor(build, tmp_path, pictures):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], out_features=["stage1"])
    sizes = {
        f"{side}_{key}": 1 if key == "layers" else 2
        for side in ("encoder", "decoder")
        for key in ("layers", "ffn_dim", "attention_heads")
    }
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=6, init_std=0.4, **sizes)
    module = transformers.DetrForObjectDetection(config).eval()
    processor = transformers.DetrImageProcessor(size={"height": 32, "width": 48})
    model = built(build, tmp_path / "detr", module, processor, "targets=[tflite_fp32]")

    image = Image.open(pictures / "000.png").resize((48, 32))
    with torch.no_grad():
        outputs = module(**processor(image, return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0, [(32, 48)])
    order, found = expected["scores"].argsort(descending=True), model.predict(np.asarray(image), min_score=0)
    np.testing.assert_allclose(found["pred_scores"][0], expected["scores"][order], atol=1e-4)
    np.testing.assert_allclose(
        found["pred_boxes"][0], np.clip(expected["boxes"][order].numpy(), 0, [48, 32] * 2), atol=0.01
    )


def test_a_folder_without_a_model(build, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(edgebake.InputError, match="folder with a saved model"):
        build("model=transformers", f"model.name={tmp_path / 'empty'}", "targets=[onnx]")
