import numpy as np
import torch
from PIL import Image

import edgebake
from tests.compiler.conversion.helpers import assert_passed


def test_a_segmenter_is_scored_by_mean_iou(build, tmp_path, pictures):
    from torchvision.models import segmentation

    torch.manual_seed(0)
    module = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4)
    images = [Image.open(file).resize((96, 64)) for file in sorted(pictures.iterdir())]
    transform = segmentation.LRASPP_MobileNet_V3_Large_Weights.DEFAULT.transforms(resize_size=None)
    batch = torch.stack([transform(image) for image in images])
    torch.optim.swa_utils.update_bn([batch], module)
    torch.save(module.eval().state_dict(), tmp_path / "w.pt")
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    for index, image in enumerate(images[:3]):
        mask = module(batch[index : index + 1])["out"][0].argmax(0).numpy()
        image.save(tmp_path / f"images/{index}.png")
        np.savez(tmp_path / f"masks/{index}.npz", mask=mask)
    result = build(
        *("model=torchvision", "model.name=lraspp_mobilenet_v3_large", f"model.weights={tmp_path / 'w.pt'}"),
        *("input.size=[64,96]", f"eval.path={tmp_path / 'images'}", f"eval.labels={tmp_path / 'masks'}"),
        "targets=[onnx]",
    )

    assert_passed(result)
    assert len(np.unique(mask)) > 1
    assert result.artifacts["onnx"]["verification"]["metrics"]["miou"]["value"] > 0.99
    assert edgebake.load(result.out, "onnx").predict(np.zeros((30, 50, 3), np.uint8))["pred_masks"][0].shape == (30, 50)
