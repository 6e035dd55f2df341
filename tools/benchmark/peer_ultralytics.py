"""Runs in a peer's environment: peer_ultralytics.py FORMAT WEIGHTS IMAGES SIZE writes peer.tflite here."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np


def main() -> None:
    form, weights, images, size = sys.argv[1:]
    os.environ.update(YOLO_AUTOINSTALL="false", YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(Path.cwd()))
    from ultralytics import YOLO
    from ultralytics.engine.exporter import Exporter

    # It writes beside its inputs, so it gets copies. The images have no labels, which calibration does not need.
    model = YOLO(shutil.copyfile(weights, "peer.pt"))
    shutil.copytree(images, "data/images", copy_function=shutil.copyfile, dirs_exist_ok=True)
    dataset = {"path": str(Path("data").absolute()), "train": "images", "val": "images", "names": ["person"]}
    Path("data.yaml").write_text(json.dumps(dataset | {"kpt_shape": [17, 3]}))
    pictures = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    np.save("calibration_image_sample_data_20x128x128x3_float32.npy", pictures)  # or else it downloads them
    Exporter.export_edgetpu = lambda self, tflite_model, **_: tflite_model  # up to the compiler
    shutil.copyfile(model.export(format=form, quantize=8, imgsz=int(size), data="data.yaml"), "peer.tflite")


if __name__ == "__main__":
    main()
