"""Output folders and bundles that edgebake 0.1.0 wrote keep working, through the public API alone.

Never edit v1_builds. Each folder lacks only its logs, report and private state, and has an expected.npz with what that
release computed from it. recipes.py has the models.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import edgebake
from tests.formats.recipes import RECIPES, picture

STORED = Path(__file__).with_name("v1_builds")
BUNDLES = {"npu_twin-1.tar.gz": "npu_twin", "several_inputs-1.tar.gz": "several_inputs"}
NPUS = ("edgetpu", "vela")
# A later quantizer may choose other scales and sizes, and score otherwise on a few samples. The I/O has to stay.
ONLY_THE_CONTRACT = ["allow_new_scales=true", "max_size_growth=10", "max_accuracy_loss=1", "max_db_loss=100"]


def artifacts(name):
    return json.loads((STORED / name / "manifest.json").read_text())["artifacts"]


def expected(name, prefix):
    with np.load(STORED / name / "expected.npz") as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def assert_close(found, wanted, target):
    """Another processor's integer kernels may round a value a few of its 255 steps away."""
    assert [(array.shape, array.dtype) for array in found] == [(array.shape, array.dtype) for array in wanted]
    for ours, theirs in zip(found, wanted, strict=True):
        share = 1e-5 if target in ("onnx", "saved_model", "pb") else 0.02
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.ptp(np.append(theirs, 0)))


def assert_runs_as_it_did(folder, name):
    for target in artifacts(name):
        model, inputs = edgebake.load(folder, target, twin=target in NPUS), expected(name, "input/")

        assert model.input_names == list(inputs)
        assert_close(model.run(inputs), list(expected(name, f"{target}/run/").values()), target)
        undecoded = expected(name, f"{target}/undecoded/")
        assert model.output_names == list(undecoded)
        assert_close(model.run(*inputs.values(), decode=False), list(undecoded.values()), target)


@pytest.mark.parametrize("name", RECIPES)
def test_an_output_folder_runs(name):
    assert_runs_as_it_did(STORED / name, name)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_an_unpacked_bundle_runs(bundle, tmp_path):
    with tarfile.open(STORED / bundle) as archive:
        archive.extractall(tmp_path, filter="data")

    assert_runs_as_it_did(tmp_path / bundle.removesuffix(".tar.gz"), BUNDLES[bundle])


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "several_inputs"])
def test_an_output_folder_predicts(name):
    for target, artifact in artifacts(name).items():
        model, wanted = edgebake.load(STORED / name, target, twin=target in NPUS), expected(name, f"{target}/predict/")

        found = model.predict([picture(16)], max_results=1)

        assert model.labels == artifact["contract"]["labels"]
        assert wanted["pred_labels"].size == 1
        assert_close([found[key][0] for key in wanted], list(wanted.values()), target)


@pytest.mark.parametrize("path", [*RECIPES, *BUNDLES])
def test_it_verifies(path):
    targets = artifacts(BUNDLES.get(path, path))
    statuses = {target: "not_run" if target in NPUS else "passed" for target in targets}
    statuses |= {f"{target}_twin": "passed" for target in targets if target in NPUS}

    found = edgebake.verify(STORED / path)

    assert found.ok
    assert {check.name: check.status for check in found.checks}.items() >= {"digests": "passed", **statuses}.items()


def release(overrides, baseline, out):
    settings = [
        f"release.{setting}"
        for setting in (*ONLY_THE_CONTRACT, "allow_not_run=true", "allow_unverified=true", "golden=0")
    ]
    if any(word.endswith("classifier.onnx") for word in overrides):
        settings.append("input=unit")  # which was the default then
    found = edgebake.make_release([*overrides, *settings, f"baseline={STORED / baseline}", f"out={out}"])
    return found, {check.name: check for check in found.checks}


@pytest.mark.parametrize("path", [*RECIPES, *BUNDLES])
def test_it_serves_as_the_baseline_of_its_recipe(path, warm_workers, tmp_path):
    name = BUNDLES.get(path, path)

    found, checks = release(RECIPES[name](tmp_path), path, tmp_path / "out")

    assert found.errors == []
    assert len(found.bundles) == 1
    for target, artifact in artifacts(name).items():
        metrics = {key: m["value"] for key, m in artifact["verification"]["metrics"].items() if m["value"] is not None}
        accuracy = checks[f"{target} accuracy"]
        assert {checks[f"{target} {what}"].status for what in ("contract", "size")} == {"passed"}
        assert f"{artifact['size']:,}" in checks[f"{target} size"].message
        # The stored file is run again, and gives the share that it was stored with. Decibels near 150 are rounding.
        figures = [f"{key} on eval: {'' if key.endswith('_db') else f'{was:.1%} ->'}" for key, was in metrics.items()]
        assert not figures or any(figure in accuracy.message for figure in figures)
        assert accuracy.status == ("unverified" if "Without labels" in accuracy.message else "passed")


def test_a_stored_baseline_stops_a_release_with_other_io(warm_workers, tmp_path):
    found, checks = release(RECIPES["sweep/io-uint8"](tmp_path), "sweep/io-int8", tmp_path / "out")

    assert (found.exit_status, found.bundles) == (3, [])
    assert "dtype: int8 -> uint8" in checks["tflite_int8 contract"].message
