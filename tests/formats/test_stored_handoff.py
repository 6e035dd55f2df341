"""An output folder and a bundle of the first edgebake that wrote infer.py keep working.

Never edit v1_handoff. It holds `recipes.classifier`, and in expected.npz the scores that it gave then. The folder lacks
only its logs, report, script and private state.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import edgebake
from tests.formats.recipes import picture

STORED = Path(__file__).with_name("v1_handoff")


@pytest.mark.parametrize(("target", "tolerance"), [("onnx", 1e-6), ("tflite_int8", 0.01)])
def test_the_folder_and_the_bundle_predict_as_they_did(target, tolerance, tmp_path):
    shutil.unpack_archive(STORED / "classifier-1.tar.gz", tmp_path, filter="data")

    for folder in (STORED / "out", tmp_path / "classifier-1"):
        (found,) = edgebake.load(folder, target).predict(picture(16))["pred_scores"]
        np.testing.assert_allclose(found, np.load(STORED / "expected.npz")[target], atol=tolerance)


@pytest.mark.parametrize("name", ["out", "classifier-1.tar.gz"])
def test_they_verify_on_their_golden_samples(name):
    found = edgebake.verify(STORED / name, strict=True)

    assert found.status == "passed"
    assert found.checks[-1].message.startswith("1 golden sample:")
