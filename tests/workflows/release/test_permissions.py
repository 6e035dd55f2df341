"""A file whose verdict is in doubt is released only with permission, and is never shown as proven."""

import shutil
from pathlib import Path

import pytest

import edgebake
from edgebake.config.sections import Release
from edgebake.records.files import write_json
from edgebake.records.manifest import Released, read_manifest
from edgebake.records.verdict import Doubt, DoubtCause, VerdictStatus
from edgebake.workflows.release.card import model_card
from edgebake.workflows.release.checks import Findings
from edgebake.workflows.release.ci import job_summary, junit_xml
from edgebake.workflows.release.permissions import verdict_gate
from tests.workflows.release.support import statuses

STORED = Path(__file__).parents[2] / "formats/v1/out"
FEW, PHOTOS = Doubt(DoubtCause.samples, "Give more samples."), Doubt(DoubtCause.sample_photos, "Give your own.")


def in_doubt(doubts, status="unverified"):
    manifest = read_manifest(STORED)
    verdict = manifest.artifacts["onnx"].verification
    verdict.status, verdict.doubts = VerdictStatus(status), doubts
    return manifest


@pytest.mark.parametrize(
    ("status", "doubts", "permissions", "expected"),
    [
        ("unverified", [FEW], {}, "failed"),
        ("unverified", [FEW], {"allow_unverified": ["vela"], "allow_not_run": True}, "failed"),
        ("unverified", [FEW], {"allow_unverified": ["onnx"]}, "unverified"),
        ("unverified", [PHOTOS], {"allow_unverified": True}, "unverified"),
        ("unverified", [PHOTOS], {"allow_sample_data": True}, "unverified"),
        ("unverified", [PHOTOS, FEW], {"allow_sample_data": True}, "failed"),
        ("not_run", [], {"allow_not_run": ["vela"]}, "failed"),
        ("not_run", [], {"allow_not_run": ["onnx"]}, "not_run"),
        ("not_run", [FEW], {"allow_not_run": True}, "failed"),
        ("not_run", [FEW], {"allow_unverified": True}, "failed"),
        ("not_run", [FEW], {"allow_not_run": True, "allow_unverified": True}, "not_run"),
    ],
)
def test_each_doubt_needs_permission(status, doubts, permissions, expected):
    check = verdict_gate("net", "onnx", in_doubt(doubts, status).artifacts["onnx"], Release(**permissions))

    assert check.status == expected
    assert all(doubt.text in check.message for doubt in doubts)


def test_verify_the_card_and_ci_show_the_doubts(tmp_path):
    out, manifest = shutil.copytree(STORED, tmp_path / "out"), in_doubt([FEW])
    write_json(out / "manifest.json", manifest)

    found = edgebake.verify(out)

    assert (found.status, found.exit_status, statuses(found)["onnx"]) == ("unverified", 0, "unverified")
    assert edgebake.verify(out, strict=True).exit_status == 3
    assert f"onnx is unverified. {FEW.text}" in model_card(manifest, Released(1, "net", "1", ""), False)
    assert all(FEW.text.encode() in render("verify", Findings(found.checks)) for render in (job_summary, junit_xml))


def test_verify_fails_if_nothing_can_be_run(monkeypatch):
    monkeypatch.setattr("edgebake.workflows.release.replay.find_spec", lambda name: None)

    found = edgebake.verify(STORED)

    assert found.exit_status == 3
    assert "No artifact could be run here" in found.errors[0] and "Install onnxruntime" in found.errors[0]
