import functools
import io
import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import edgebake
from edgebake.records.contract import Tensor
from edgebake.records.files import digest_folder, write_json
from edgebake.records.manifest import read_manifest
from edgebake.records.verdict import Deviation
from edgebake.workflows.release.drift import drift_problems
from edgebake.workflows.release.replay import replay_all
from tests.workflows.release.support import read, reseal, statuses

REPLAYED = ("passed", "unverified")  # the build of a random network on few samples leaves doubts
WITHOUT_CONVERTERS = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "tensorflow", "onnx", "scipy", "skimage", "pycocotools"]))
import edgebake
from edgebake.cli.main import main
folder, picture = sys.argv[1:]
for target in ("onnx", "tflite_int8"):
    assert len(edgebake.load(folder, target).predict(picture)["pred_labels"][0]) == 6
assert main(["inspect", f"{folder}/model_int8.tflite", "--target", "edgetpu"]) == 0
assert main(["verify", folder, "--strict"]) == 3
print(json.dumps(edgebake.verify(folder).to_dict()))
"""


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def test_every_format_replays_from_the_archive(full_release):
    findings = edgebake.verify(full_release.archive)
    assert {name for name, status in statuses(findings).items() if status not in REPLAYED} == {"edgetpu", "vela"}
    assert sum(check.message.startswith("3 golden samples") for check in findings.checks) == 10
    assert (findings.status, findings.exit_status) == ("unverified", 0)


def test_only_the_runtime_is_needed(full_release, pictures):
    command = [sys.executable, "-c", WITHOUT_CONVERTERS, full_release.folder, pictures / "000.png"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    checks = {check["name"]: check for check in json.loads(run.stdout.splitlines()[-1])["checks"]}
    not_passed = {name: check["status"] for name, check in checks.items() if check["status"] not in REPLAYED}
    assert not_passed == dict.fromkeys(["saved_model", "pb", "edgetpu", "vela"], "not_run")
    assert "Install tensorflow" in checks["pb"]["message"]


def test_a_flipped_byte_in_any_file_is_named(full_copy):
    for name in digest_folder(full_copy):
        middle = (full_copy / name).stat().st_size // 2
        flip(full_copy / name, middle)
        findings = edgebake.verify(full_copy)
        assert findings.exit_status == 3 and name in findings.errors[0], name
        flip(full_copy / name, middle)


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_damaged_archive_is_named(bundle, has_digest):
    if not has_digest:
        bundle.archive.with_name(f"{bundle.archive.name}.sha256").unlink()
    whole = bundle.archive.read_bytes()
    # Bytes 4 to 9 are gzip's own notes, which only the digest beside it covers.
    for position in (0, *[5] * has_digest, *range(40, len(whole), 499), -1, -6):
        flip(bundle.archive, position)
        findings = edgebake.verify(bundle.archive)
        assert findings.exit_status == 3 and bundle.archive.name in findings.errors[0], position
        bundle.archive.write_bytes(whole)
    bundle.archive.write_bytes(whole[:-200])
    assert edgebake.verify(bundle.archive).exit_status == 3


def test_missing_and_added_files(bundle):
    (bundle.folder / ".DS_Store").touch()
    assert edgebake.verify(bundle.folder).ok
    (bundle.folder / "labels.txt").rename(bundle.folder / "names.txt")
    (error,) = edgebake.verify(bundle.folder).errors
    assert "labels.txt is listed in SHA256SUMS, and is missing" in error and "names.txt is not listed" in error
    (bundle.folder / "SHA256SUMS").unlink()
    assert "SHA256SUMS is missing" in edgebake.verify(bundle.folder).errors[0]


def test_other_outputs_than_the_golden_ones(bundle):
    path = bundle.folder / "golden/1/onnx/output_0.npy"
    np.save(path, np.load(path) * 1.01)
    reseal(bundle.folder)
    findings = edgebake.verify(bundle.folder)
    assert statuses(findings) == {"digests": "passed", "onnx": "failed"}
    assert "scores differs from its golden values" in findings.errors[0]


def test_other_int8_kernels_pass_and_other_inputs_fail(full_copy, monkeypatch):
    plain = functools.partial(Interpreter, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    monkeypatch.setattr("ai_edge_litert.interpreter.Interpreter", plain)
    manifest = read_manifest(full_copy)
    manifest.artifacts = {"tflite_int8": manifest.artifacts["tflite_int8"]}
    assert replay_all(full_copy, manifest)["tflite_int8"][0] == "passed"
    np.save(path := full_copy / "golden/0/input_0.npy", np.load(path) * 0.8)
    assert "differs from its golden values" in replay_all(full_copy, manifest)["tflite_int8"][1]


def test_an_output_folder(release, project):
    release()
    assert statuses(edgebake.verify(project / "dist")) == {"digests": "passed", "onnx": "passed"}
    release("gate.min.agreement_top1=1.5")
    assert "onnx failed its checks" in edgebake.verify(project / "dist").errors[0]
    flip(project / "dist/model.onnx", 100)
    assert "model.onnx does not match" in edgebake.verify(project / "dist").errors[0]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest["artifacts"]["onnx"].update(path="../../model.onnx"), "outside"),
        (lambda manifest: manifest["artifacts"]["onnx"]["golden"]["samples"][0].update(inputs=["../x"]), "outside"),
        (lambda manifest: manifest["release"].update(format_version=2), "Upgrade"),
        (lambda manifest: manifest["artifacts"]["onnx"].pop("format"), "again"),
    ],
)
def test_a_manifest_that_cannot_be_used(bundle, edit, message):
    manifest = read(bundle.folder / "manifest.json")
    edit(manifest)
    write_json(bundle.folder / "manifest.json", manifest)
    reseal(bundle.folder)
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.verify(bundle.folder)


@pytest.mark.parametrize("name", ["../escaped", "{}/escaped", "net/link"])
def test_no_name_in_an_archive_reaches_outside(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    member = tarfile.TarInfo(name.format(tmp_path))
    if name.endswith("link"):
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "net.tar.gz", "w:gz") as tar:
        tar.addfile(member, io.BytesIO())
    with pytest.raises(edgebake.InputError, match=r"outside its folder|is a link"):
        edgebake.verify(tmp_path / "net.tar.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["net.tar.gz"]


@pytest.mark.parametrize("varies", [False, True])
def test_ranked_rows_may_swap_but_not_change(varies):
    def problems(table):
        def outputs(rows):
            return [rows[:, :4], rows[:, 4], rows[:, 5]] if varies else [rows[None]]

        tensors = [Tensor(name, [-1]) for name in "bls"] if varies else [Tensor("rows", [1, 8, 6], unordered_axis=1)]
        figures = [Deviation("rows", 48, 1, 0, 0, 0, 1, 200, groups=[])] * len(tensors)
        return list(drift_problems([outputs(golden)], [outputs(table)], tensors, figures))

    golden = np.random.default_rng(0).random((8, 6))
    assert problems(golden[[1, 0, 2, 4, 3, 5, 6, 7]]) == []
    assert problems(golden + np.eye(8, 6) * 0.01)
    assert problems(golden[[0, 0, 2, 3, 4, 5, 6, 7]])
    assert problems(golden * np.nan)
    assert problems(golden[:0])


def test_a_folder_of_releases_is_verified_one_by_one(release):
    first, second = (release(f"release.version={version}").bundles[0] for version in (1, 2))
    folder = first.folder.parent
    assert {check.subject for check in edgebake.verify(folder).checks if check.status == "passed"} == {
        path.name for bundle in (first, second) for path in (bundle.folder, bundle.archive)
    }
    assert edgebake.verify(folder).status == "passed"
    (second.folder / "model.onnx").write_bytes(b"other")
    assert [check.subject for check in edgebake.verify(folder).checks if check.blocks] == [second.folder.name]
