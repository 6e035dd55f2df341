import copy
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.cli.main import main
from edgebake.config.sections import Release
from edgebake.data.preprocessing import noise
from edgebake.records.manifest import read_manifest
from edgebake.workflows.release.baseline.builds import find_baseline, open_build
from edgebake.workflows.release.baseline.gates import Gates
from edgebake.workflows.release.ci import job_summary
from tests.compiler.conversion.helpers import onnx_model
from tests.workflows.release.support import NET, ONNX, read, statuses, write_model

FORMATS = Path(__file__).parents[2] / "formats"


def failed(findings):
    return [name for name, status in statuses(findings).items() if status == "failed"]


def compared(findings, target="onnx"):
    return findings.baselines["net"].artifacts[target].sets["eval"]


@pytest.fixture
def labelled(release, bundle, project):
    """A release that is right on every picture, and the overrides that compare with it."""
    found = edgebake.load(bundle.folder, "onnx").predict(sorted(project.glob("pictures/*")))
    np.save("truth.npy", [labels[0] for labels in found["pred_labels"]])
    (before,) = release("eval.labels=truth.npy").bundles
    return ["eval.labels=truth.npy", f"baseline={before.folder}", "release.allow_unverified=true"]


def test_an_equal_build_passes(release, bundle, other_pictures):
    findings = release("release.version=1.1", f"baseline={bundle.archive}")
    assert statuses(findings).keys() >= {"onnx contract", "onnx size", "onnx accuracy"}
    assert (findings.status, findings.baselines["net"].changes) == ("passed", [])
    elsewhere = release(f"baseline={bundle.folder}", f"eval.path={other_pictures}")
    assert (elsewhere.status, [change.subject for change in elsewhere.baselines["net"].changes]) == (
        "passed",
        ["evaluation"],
    )


def test_a_loss_of_accuracy(release, labelled, project):
    write_model(project, flip=True)
    findings = release(*labelled)
    assert (findings.exit_status, failed(findings)[0], findings.bundles) == (3, "onnx accuracy", [])
    assert "top1 on eval: 100.0% -> 0.0%" in findings.errors[0] and "top5" not in findings.errors[0]
    assert "this build did not measure it" in release(labelled[1]).errors[0]
    (published,) = release(*labelled, "release.max_accuracy_loss=1").bundles
    stored = b"".join(path.read_bytes() for path in published.folder.glob("*.*"))
    assert b"max_accuracy_loss: 0.005" in stored and not re.search(rb"\d{3}\.png|_samples\"", stored)
    assert ".png" not in (project / "dist/manifest.json").read_text()


def test_a_growth_in_size(release, bundle, project):
    write_model(project, width=16)
    assert failed(refused := release(f"baseline={bundle.folder}")) == ["onnx size"]
    assert re.search(r"\| size \|.*\| failed \|", job_summary("release", refused).decode())
    assert release(f"baseline={bundle.folder}", re.search(r"release.max_size_growth=[\d.]*\d", refused.errors[0])[0]).ok


def test_a_changed_contract(release, bundle):
    findings = release(f"baseline={bundle.folder}", "input.bgr=true", "release.max_size_growth=0.1")
    assert failed(findings) == ["onnx contract"]
    assert "preprocessing.bgr: False -> True" in findings.errors[0]
    assert release(f"baseline={bundle.folder}", "input.bgr=true", "release.allow_contract_change=true").ok


def test_the_baseline_gets_its_own_size_and_order_of_classes(release, labelled, project):
    dense = np.random.default_rng(1).standard_normal((6, 8)).astype(np.float32)[::-1].copy()
    onnx.save(onnx_model(NET.replace("16,16", "24,24"), weight=(8, 3, 3, 3), dense=dense), "net.onnx")
    (project / "classes.txt").write_text("fox\neel\ndög\ncat\nbee\nant\n", "utf-8")
    np.save("truth.npy", 5 - np.load("truth.npy"))

    found = compared(release(*labelled, "input.bgr=true", "release.allow_contract_change=true"))

    assert (found.method, found.metrics["top1"].old) == ("paired", 1)


def test_without_labels_another_model_is_a_doubt(release, bundle, project):
    write_model(project, flip=True)
    findings = release(f"baseline={bundle.folder}")
    assert (findings.status, compared(findings).likeness) == ("unverified", {"agreement_top1": 0})


def test_scales_labels_and_dropped_targets(full_release):
    before = read_manifest(full_release.folder).artifacts
    now = copy.deepcopy(before)
    now["tflite_int8"].contract.outputs[0].scale *= 2
    now["onnx"].contract.labels.reverse()
    now["tflite_fp32"].contract.preprocessing = None
    del now["pb"]

    def failures(**limits):
        checks = {t: next(Gates(Release(**limits)).checks(t, old, now.get(t), None, True)) for t, old in before.items()}
        return {target: check.message for target, check in checks.items() if check.status == "failed"}

    assert failures().keys() == {"tflite_int8", "onnx", "pb"}
    assert failures(allow_new_scales=True).keys() == {"onnx", "pb"}
    output, message = before["tflite_int8"].contract.outputs[0], failures()["tflite_int8"]
    pins = f"quant.output_scale={output.scale} quant.output_zero_point={output.zero_point}"
    assert message.index(pins) < message.index("allow_new_scales") and "allow_contract_change" not in message


def test_every_target_is_run_again_and_a_twin_stands_in_for_an_npu(full_release, every_target, project, warm_workers):
    write_model(project, flip=True)

    found = edgebake.build([*every_target, f"baseline={full_release.archive}"]).record.baseline.artifacts

    assert {target: own.sets["eval"].method for target, own in found.items()} == dict.fromkeys(found, "paired")
    assert (len(found), [target for target, own in found.items() if own.by_twin]) == (10, ["edgetpu", "vela"])


def test_the_highest_version_below_its_own(release, project):
    for version in ("1.9", "1.10", "2.0"):
        release(f"release.version={version}")
    folder = project / "dist/release"
    wanted = {"2.0": "1.10", "1.9.1": "1.9", "v2.0-rc1": "1.10", None: "2.0", "1.9": "1.9"}
    assert {own: find_baseline(folder, "net", own).name.removeprefix("net-") for own in wanted} == wanted
    assert find_baseline(folder, "net", "1.0") is find_baseline(folder, "new", "3") is None
    assert (
        edgebake.build([*ONNX, "targets=[onnx]", f"baseline={folder}", "release.version=1.20"]).record.baseline.version
        == "1.10"
    )
    (folder / "net-1.10/model.onnx").write_bytes(b"")
    with pytest.raises(edgebake.InputError, match=r"baseline: .*model\.onnx does not match"):
        find_baseline(folder, "net", "2.0")


def test_a_bundle_records_its_baseline_and_its_commit(release, bundle, project):
    def commit():
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
        for words in (["init", "-q"], ["add", "classes.txt"], ["commit", "-q", "--allow-empty", "-m", "a"]):
            subprocess.run([*git, *words], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    first = commit()
    (made,) = release("release.version=1.1", "baseline=dist/release").bundles

    manifest, card = read_manifest(made.folder), (made.folder / "MODEL_CARD.md").read_text()
    assert (manifest.release.commit, manifest.baseline.version) == (first, "1.0")
    assert first in card and "The baseline is net 1.0" in card
    sources = read(made.folder / "provenance.intoto.json")["predicate"]["buildDefinition"]["resolvedDependencies"]
    assert [item["name"] for item in sources[-2:]] == ["source", "baseline"] and edgebake.verify(made.archive).ok
    assert commit() != first and release("release.version=1.1").bundles == [made]


@pytest.mark.parametrize(
    "stored",
    sorted({*FORMATS.glob("v1*/*.tar.gz"), *(path.parent for path in FORMATS.glob("v1*/*/manifest.json"))}),
    ids=lambda path: str(path.relative_to(FORMATS)),
)
def test_what_earlier_versions_wrote_is_compared(stored, tmp_path, warm_workers):
    with open_build(stored) as build:
        inputs = next(iter(build.manifest.artifacts.values())).contract.inputs
    rows = zip(*(noise(inputs, seed) for seed in range(4)), strict=True)
    np.savez(tmp_path / "x.npz", **{t.name: np.abs(np.stack(own)) % 1 for t, own in zip(inputs, rows, strict=True)})

    result = edgebake.diff(stored, stored, [f"eval.path={tmp_path / 'x.npz'}"])

    assert (result.exit_status, result.comparison.changes) == (0, [])
    for artifact in result.comparison.artifacts.values():
        assert artifact.old_ms and not [note for note in artifact.sets["eval"].notes if "could not" in note]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["build", *ONNX, "baseline=nowhere"], "baseline: "),
        (["release", *ONNX, "input.size=[16,16],[24,24]"], "its own release.name.\n"),
        (["build", *ONNX, "input.size=[16,16],[24,24]"], "Add -m to sweep them.\n"),
        (["diff", "pictures", "nowhere"], "has no manifest.json"),
        (["diff", "a", "b", "eval.pth=x"], "eval.path"),
    ],
)
def test_bad_input(project, words, told, capsys):
    assert main(words) == 2 and told in capsys.readouterr().err
