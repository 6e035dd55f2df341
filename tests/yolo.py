"""Writes tiny Ultralytics checkpoints whose predictions respond to the picture, as freshly initialised ones do not."""

import os
from unittest import mock

import numpy as np
from PIL import Image

HEADS = {
    "Detect": lambda classes: [classes],
    "Segment": lambda classes: [classes, 8, 16],
    "Pose": lambda classes: [classes, "kpt_shape"],
    "OBB": lambda classes: [classes, 1],
}


def import_ultralytics(settings_folder):
    settings_folder.mkdir(exist_ok=True)
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(settings_folder))
    with mock.patch.object(Image, "open", Image.open):  # it would replace that for every later test
        import ultralytics.nn.tasks

    return ultralytics


def write_yolo(path, pictures, head="Detect", generation=11, classes=3, keypoints=(5, 3), end2end=False):
    """`pictures` is a folder of the images that the model should find things in."""
    import torch

    tasks = import_ultralytics(path.parent / "ultralytics-settings").nn.tasks
    block = "C2f" if generation == 8 else "C3k2"
    backbone = [[-1, 1, "Conv", [8, 3, 2]], [-1, 1, "Conv", [16, 3, 2]], [-1, 1, "Conv", [16, 3, 2]]]
    backbone += [[-1, 1, block, [16]], [-1, 1, "Conv", [24, 3, 2]], [-1, 1, "Conv", [32, 3, 2]]]
    name = head + "26" * (generation == 26 and head != "Detect")
    description = {"nc": classes, "kpt_shape": list(keypoints), "backbone": backbone}
    description |= {"head": [[[3, 4, 5], 1, name, HEADS[head](classes)]], "scale": "n", "scales": {"n": [1, 1, 1024]}}
    description |= {"end2end": True, "reg_max": 1} if generation == 26 else {}
    builder = {"Detect": "Detection", "Segment": "Segmentation"}.get(head, head)
    torch.manual_seed(0)
    model = getattr(tasks, f"{builder}Model")(description, verbose=False)
    for module_name, layer in model.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None and "cv3" in module_name:
            layer.weight.data *= 3
            layer.bias.data[:] = -2.5
    files = sorted(pictures.iterdir())
    batch = np.stack([np.asarray(Image.open(file).convert("RGB").resize((128, 128))) for file in files])
    with torch.no_grad():
        model.train()(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)
    if end2end:
        model.end2end = True
    model.names = {index: f"thing {index}" for index in range(classes)}
    torch.save({"model": model.eval(), "train_args": {"imgsz": 96, "task": head.lower()}}, path)
    return path
