"""Predicts with the installed ultralytics.YOLO, in a process of its own, since that imports TensorFlow too."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np


def predict_with_ultralytics(models, images, size, folder):
    quiet = {"YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(folder)}
    request = json.dumps([list(map(str, models)), list(map(str, images)), size])
    done = subprocess.run(
        [sys.executable, "-P", __file__, request], cwd=folder, env=os.environ | quiet, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads((folder / "found.json").read_text())


def assert_same_objects(expected, found, is_exact):
    """In INT8, a neighbouring cell may win, so an object counts as found by its overlap."""
    from edgebake.inference.decoding.overlap import box_iou

    matched = []
    for wanted, given in zip(expected["images"], found["images"], strict=True):
        confident = np.array(wanted["scores"]) > 0.5
        overlaps = box_iou(np.array(wanted["boxes"]).reshape(-1, 4)[confident], np.array(given["boxes"]))
        matched += list(overlaps.max(1, initial=0) > 0.7)
        if is_exact:
            for key, tolerance in (("boxes", 0.05), ("scores", 1e-3), ("keypoints", 0.05), ("mask_shares", 2e-3)):
                np.testing.assert_allclose(given[key], wanted[key], atol=tolerance)
    assert len(matched) >= 4
    assert np.mean(matched) >= 0.95


def describe(result):
    boxes = result.boxes if result.obb is None else result.obb
    return {
        "boxes": boxes.xyxy.tolist(),
        "scores": boxes.conf.tolist(),
        "keypoints": [] if result.keypoints is None else result.keypoints.data.tolist(),
        "mask_shares": [] if result.masks is None else result.masks.data.float().mean((1, 2)).tolist(),
    }


def main():
    import torchvision  # noqa: F401 (it crashes if TensorFlow comes first)
    from ultralytics import YOLO

    models, images, size = json.loads(sys.argv[1])
    found = []
    for path in models:
        model = YOLO(path)
        options = {"imgsz": size, "rect": False} if path.endswith(".pt") else {}  # the others must know their size
        results = [model.predict(image, verbose=False, **options)[0] for image in images]
        found.append({"names": model.names, "images": list(map(describe, results))})
    Path("found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
