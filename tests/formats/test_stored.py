"""What each format version stored must open in every later release. Add a folder per version; never edit one.

The files come from a tiny network with random weights, calibrated on noise.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import edgebake
from edgebake.records.manifest import FORMAT_VERSION

HERE = Path(__file__).parent
VERSIONS = [HERE / f"v{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_an_output_folder_and_a_bundle_still_open(stored):
    for target, tolerance in (("onnx", 1e-6), ("tflite_int8", 0.01)):
        (found,) = edgebake.load(stored / "out", target).run(np.load(stored / "input_0.npy"))
        np.testing.assert_allclose(found, np.load(stored / "output_0.npy"), atol=tolerance)

    assert edgebake.verify(stored / "tiny-1.tar.gz").status == "passed"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=FORMAT_VERSION + 1), "Upgrade"),
        (lambda manifest: manifest["artifacts"]["onnx"].update(path="../out/model.onnx"), "outside the folder"),
        (lambda manifest: manifest["artifacts"]["onnx"].update(sha256="0" * 64), "not the file that was built"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    out = shutil.copytree(VERSIONS[-1] / "out", tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    change(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))

    with pytest.raises(edgebake.InputError, match=message):
        edgebake.load(out, "onnx")
