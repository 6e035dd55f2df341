"""A classifier that is really trained, and trained again."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import edgebake
from edgebake.cli.main import main
from tests.workflows.release.letters import RECIPE, drawn, scores_of, train, write_letters
from tests.workflows.release.support import read, statuses


@pytest.fixture
def release(tmp_path, monkeypatch, warm_workers):
    monkeypatch.chdir(tmp_path)

    def run(weights, version, *overrides):
        write_letters(tmp_path, weights)
        return edgebake.make_release([*RECIPE, f"release.version={version}", f"out=v{version}", *overrides])

    return run


def test_a_retrain_that_gains_top1_and_loses_a_class(release, tmp_path, monkeypatch, capsys):
    (first,) = release(train(0, each=30), 1).bundles
    findings = release(train(1, without="K"), 2, "baseline=v1/release")

    assert (findings.exit_status, findings.bundles) == (3, [])
    assert (statuses(findings)["onnx accuracy"], statuses(findings)["onnx classes"]) == ("passed", "failed")
    found = findings.baselines["letters"].artifacts["onnx"].sets["eval"]
    assert found.metrics["top1"].interval[0] > 0
    assert [own.name for own in found.classes if own.outcome == "failed"] == ["letter K"]
    assert (read(tmp_path / "v2/manifest.json")["status"], edgebake.verify("v2").exit_status) == ("failed", 3)

    assert main(["diff", str(first.archive), "v2"]) == 3
    printed = capsys.readouterr()
    assert "recall of letter K" in printed.err and "letter K on eval, samples lost: row 35" in printed.out
    assert "weights or code changed" in printed.out and "latency" in printed.out
    assert edgebake.diff("v2", first.folder).errors[0].count("top1 on eval") == 1

    # Elsewhere, without the data, the comparison that the build recorded still names the class.
    shutil.move("val.npz", "moved.npz")
    monkeypatch.setenv("EDGEBAKE_CACHE", str(tmp_path / "other cache"))
    assert "letter K" in edgebake.diff(first.folder, "v2").errors[0]
    assert main(["diff", "v1", "v2", "eval.path=moved.npz", "eval.labels=moved.npz", "--json"]) == 3
    lost = json.loads(capsys.readouterr().out)["artifacts"]["onnx"]["sets"]["eval"]["classes"][0]
    assert (lost["name"], lost["new"], len(lost["lost_samples"])) == ("letter K", 0, round(50 * lost["old"]))


def test_without_data_or_a_record_the_stored_figures_name_the_class(release, tmp_path):
    release(train(0, each=30), 1)
    release(train(1, without="K"), 2)
    (tmp_path / "val.npz").unlink()

    result = edgebake.diff("v1/release/letters-1", "v2/release/letters-2.tar.gz")

    assert (result.exit_status, result.comparison.artifacts["onnx"].sets["eval"].method) == (3, "stored")
    assert len(result.errors) == 1 and result.errors[0].count("recall of") == result.errors[0].count("letter K") == 1


def test_a_sweep_holds_each_point_to_the_baseline(release, tmp_path):
    release(train(0), 1, "release.name=good")
    write_letters(tmp_path, train(1, each=30))

    result = edgebake.sweep([*RECIPE, "baseline=v1/release", "release.name=good", "release.max_accuracy_loss=0.01,0.9"])

    assert [point.build.exit_status for point in result.points] == [3, 0]


def test_retrains_that_differ_by_chance_are_published(release):
    """Of 20, the worst on these samples is the likeliest to be refused. So if the third worst goes out, 18 do."""
    x, y = drawn(50, 1)
    retrains = sorted(map(train, range(1, 21)), key=lambda weights: np.mean(scores_of(weights, x).argmax(1) == y))
    release(train(0), 1)

    findings = release(retrains[2], 2, "baseline=v1/release")

    top1 = findings.baselines["letters"].artifacts["onnx"].sets["eval"].metrics["top1"]
    assert findings.bundles and top1.lost and top1.gained


def test_what_a_pull_request_shows(release, tmp_path):
    release(train(0), "1.0", "gate.keep=0.99")
    write_letters(tmp_path, train(1, each=30))
    words = ["build", *RECIPE, "baseline=v1.0/release", "gate.keep=0.9", "--summary", "pr.md", "--junit", "pr.xml"]

    assert main(words) == 3
    assert main([*words, "release.max_accuracy_loss=0.9"]) == 0

    refused, loosened = (tmp_path / "pr.md").read_text().split("## edgebake build: ")[1:]
    assert refused.startswith("failed") and "The baseline is letters 1.0." in refused
    assert "**Limits that were loosened**\n\n- gate.keep: 0.99 -\\> 0.9.\n\n**What changed**\n\n- Weights:" in refused
    assert "| onnx | eval | top1 |" in refused and "95% interval" in refused and "row " not in refused
    assert "- release.max_accuracy_loss: 0.005 -\\> 0.9." in loosened
    cases = ElementTree.parse("pr.xml").findall(".//testcase")
    assert [case.get("name") for case in cases] == [
        "onnx",
        *(f"onnx {n}" for n in ("contract", "size", "accuracy", "classes")),
    ]


def test_a_refused_build_does_not_become_its_own_baseline(release, tmp_path):
    write_letters(tmp_path, train(0))
    edgebake.build(RECIPE)
    write_letters(tmp_path, train(1, each=30))

    first, second = (edgebake.build([*RECIPE, "baseline=dist"]) for _ in range(2))

    assert (first.exit_status, second.exit_status) == (3, 3)
    assert all(stage.cached for stage in second.stages) and "baseline:run:onnx@eval" in [s.name for s in second.stages]
