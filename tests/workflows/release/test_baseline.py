import copy

import numpy as np
import pytest

import edgebake
from edgebake.config.sections import Release
from edgebake.records.manifest import read_manifest
from edgebake.workflows.release.baseline import compare, read_baseline
from tests.workflows.release.support import statuses, write_model


def failed(findings):
    return [name for name, status in statuses(findings).items() if status == "failed"]


def test_an_equal_build_passes(release, bundle, other_pictures):
    findings = release("release.version=1.1", f"baseline={bundle.archive}")
    assert statuses(findings).keys() >= {"onnx contract", "onnx size", "onnx accuracy"}
    assert (findings.status, [text for text in findings.warnings if "other data" in text]) == ("passed", [])
    assert "other data" in release(f"baseline={bundle.folder}", f"eval.path={other_pictures}").warnings[-1]


def test_a_loss_of_accuracy(release, bundle, project):
    found = edgebake.load(bundle.folder, "onnx").predict(sorted(project.glob("pictures/*")))
    np.save("truth.npy", [labels[0] for labels in found["pred_labels"]])
    (before,) = release("eval.labels=truth.npy").bundles
    write_model(project, flip=True)
    wrong = ["eval.labels=truth.npy", f"baseline={before.folder}", "release.allow_unverified=true"]
    findings = release(*wrong)
    assert (findings.exit_status, failed(findings), findings.bundles) == (3, ["onnx accuracy"], [])
    assert "top1 on eval: 1 -> 0" in findings.errors[0]
    assert "this build has not" in release(f"baseline={before.folder}").errors[0]
    assert release(*wrong, "release.max_accuracy_loss=1").ok


def test_a_growth_in_size(release, bundle, project):
    write_model(project, width=16)
    assert failed(release(f"baseline={bundle.folder}")) == ["onnx size"]
    assert release(f"baseline={bundle.folder}", "release.max_size_growth=1").ok


def test_a_changed_contract(release, bundle):
    findings = release(f"baseline={bundle.folder}", "input.bgr=true", "release.max_size_growth=0.1")
    assert failed(findings) == ["onnx contract"]
    assert "preprocessing.bgr: False -> True" in findings.errors[0]
    assert release(f"baseline={bundle.folder}", "input.bgr=true", "release.allow_contract_change=true").ok


def test_scales_labels_and_dropped_targets(full_release):
    before = read_manifest(full_release.folder)
    now = copy.deepcopy(before)
    now.artifacts["tflite_int8"].contract.outputs[0].scale *= 2
    now.artifacts["onnx"].contract.labels.reverse()
    now.artifacts["tflite_fp32"].contract.preprocessing = None
    del now.artifacts["pb"]

    def failures(**limits):
        return {check.name.split()[0] for check in compare("net", before, now, Release(**limits)) if check.blocks}

    assert failures() == {"tflite_int8", "onnx", "pb"}
    assert failures(allow_new_scales=True) == {"onnx", "pb"}


def test_the_latest_other_version_in_a_folder(release, project):
    for version in ("1.9", "1.10", "2.0"):
        release(f"release.version={version}")
    folder = project / "dist/release"
    assert read_baseline(folder, "net", "2.0").release.version == "1.10"
    (folder / "net-1.10/model.onnx").write_bytes(b"")
    with pytest.raises(edgebake.InputError, match=r"baseline: .*model\.onnx does not match"):
        read_baseline(folder, "net", "2.0")
