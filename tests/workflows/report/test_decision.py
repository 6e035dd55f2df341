import copy
from pathlib import Path

import pytest

from edgebake.cli.summary import print_summary
from edgebake.records.baseline import BaselineCheck, BaselineComparison
from edgebake.records.manifest import Released, Scored, read_manifest
from edgebake.records.verdict import CheckResult, VerdictCheck
from edgebake.workflows.release.card import model_card
from edgebake.workflows.report.checks import read_check
from edgebake.workflows.report.decision import decide
from edgebake.workflows.report.failures import diagnose
from edgebake.workflows.report.page import Page, render
from edgebake.workflows.report.stage_graph import StageGraph
from edgebake.workflows.report.usage import ways_to_run
from tests.engine.support import write_onnx

STORED = sorted(file.parent for file in (Path(__file__).parents[2] / "formats").rglob("manifest.json"))


@pytest.fixture
def passed(built):
    manifest = copy.deepcopy(built("passed").record)
    manifest.artifacts["tflite_int8"].size = 1  # a model so small does not shrink
    return manifest


def page_of(manifest):
    return render(Page("net", manifest.status, [], StageGraph([], 0, 0, 0, [], 0, 0), manifest=manifest)).decode()


def test_with_a_floor_that_is_met_the_smallest_file_ships(passed):
    decision = decide(passed)

    assert (decision.may_ship, decision.file) == (True, "model_int8.tflite")


@pytest.mark.parametrize("instead", [[], [VerdictCheck("gate.max.latency_ms", CheckResult.passed, 1, 2)]])
def test_without_a_floor_nothing_ships_and_size_does_not_outweigh_accuracy(passed, instead):
    for artifact in passed.artifacts.values():
        verdict = artifact.verification
        verdict.checks = [check for check in verdict.checks if check.name != "gate.keep"] + instead
    lossy = passed.artifacts["tflite_int8"].verification
    lossy.metrics["agreement_top1"].kept, lossy.metrics["agreement_top1"].kept_interval = 0.866, [0.8, 0.9]
    lossy.outputs[0].sqnr_db = 15

    decision = decide(passed)

    assert (decision.may_ship, decision.file) == (False, "model_fp32.tflite")
    assert "gate.keep=" in decision.reason


@pytest.mark.parametrize(
    ("status", "shipping", "file"),
    [
        ("passed", "yes", "model_int8.tflite"),
        ("unverified", "unproven", "model_int8.tflite"),
        ("failed", "no", "model_fp32.tflite"),
    ],
)
def test_the_baseline_has_its_say(passed, status, shipping, file):
    checks = [BaselineCheck("tflite_int8 accuracy", status, "It lost <b>much</b>.")]
    passed.baseline = BaselineComparison(name="net", version="1.2", sha256="", changes=[], artifacts={}, checks=checks)

    decision = decide(passed)

    assert (decision.shipping, decision.file) == (shipping, file)
    assert "net 1.2" in decision.reason
    assert ("It lost &lt;b&gt;much" in page_of(passed)) == (status != "passed")


def test_a_file_of_another_tool_gets_its_assumptions_and_no_advice_on_settings(built):
    manifest = copy.deepcopy(built("failed").record)
    manifest.artifacts = {"tflite_int8": (artifact := manifest.artifacts["tflite_int8"])}
    artifact.scored, artifact.head, artifact.quantization = Scored(["It takes pixels / 255."]), None, None

    page = page_of(manifest)

    assert all(text in page for text in ("It takes pixels / 255.", "edgebake build"))
    assert [step.code for step in diagnose(manifest, "tflite_int8").steps] == ["", "edgebake build"]


def test_a_refused_release_does_not_ship(passed):
    assert decide(passed, ["A file names a folder of this machine."]).shipping == "no"


@pytest.mark.parametrize("target", ["edgetpu", "vela"])
def test_a_file_that_was_not_compiled_or_not_run_is_never_the_one_to_take(built, target):
    manifest = copy.deepcopy(built("npu").record)
    manifest.artifacts = {target: manifest.artifacts[target]}
    manifest.status = "passed"

    decision = decide(manifest)

    assert (decision.shipping, decision.file) == ("unproven", None)
    assert decision.to_try == {"vela": "vela", "edgetpu": None}[target]


def test_a_command_that_runs_the_twin_says_so(built):
    first, second = ways_to_run(built("npu").record, "vela", ".", True)

    assert ("model_vela.tflite" in first.sentence, first.code) == (True, "")
    assert "CPU twin" in second.sentence and "model_vela_cpu.tflite" in second.code


@pytest.mark.parametrize("kind", ["passed", "failed", "npu"])
def test_the_terminal_and_the_card_say_what_the_page_says(built, kind, capsys):
    result = built(kind)
    decision = decide(result.record)
    print_summary(result)

    card = model_card(result.record, Released(1, "net", "1", ""), True)
    for text in (capsys.readouterr().out, card, (result.out / "report.html").read_text()):
        assert all(part in text for part in (decision.headline, decision.reason, decision.file))


@pytest.mark.parametrize(
    ("name", "value", "limit", "expected"),
    [
        ("gate.keep", 0.8958, 0.98, ("89.6%", "at least 98%", "8.4 points")),
        ("gate.keep@night", 0.97996, 0.98, ("98.0%", "at least 98%", "0.004 points")),
        ("gate.max.mae", 0.25, 0.2, ("0.25", "at most 0.2", "0.05")),
        ("gate.min.agreement_sdr_db", 22.04, 30, ("22.0 dB", "at least 30 dB", "8.0 dB")),
        ("arena", 303_440, 256_000, ("303,440 bytes", "at most 256,000 bytes", "47,440 bytes")),
        ("of_a_plugin", 0.4, 0.05, ("0.4", "at most 0.05", "0.35")),
        ("of_a_plugin", 0.4, 0.5, ("0.4", "at least 0.5", "0.1")),
        ("max_error", 0.0123, 1e-4, ("0.0123", "at most 0.0001", "0.0122")),
    ],
)
def test_a_check_says_which_way_its_limit_points_and_how_far_it_missed(name, value, limit, expected):
    reading = read_check(VerdictCheck(name, CheckResult.failed, value, limit))

    assert (reading.value, reading.limit, reading.miss) == expected


def test_remedies_suit_the_cause_and_the_device(built):
    manifest = copy.deepcopy(built("failed").record)

    def codes(target):
        return [step.code for step in diagnose(manifest, target).steps]

    assert "quant.mixed=true" in codes("tflite_int8") and "quant.mixed=true" not in codes("edgetpu")
    assert "quant.budget=4" in codes("tflite_int8") and "head=raw" not in codes("tflite_int8")
    manifest.artifacts["tflite_int8"].quantization.plan.settings["budget"] = 8
    assert "quant.budget=32" in codes("tflite_int8")
    verdict = manifest.artifacts["tflite_int8"].verification
    verdict.diverged_at = "head patch"
    assert codes("tflite_int8") == ["head=original"]
    verdict.sets[next(iter(verdict.sets))].metrics["agreement_top1"].reference = 0.5
    verdict.checks = [VerdictCheck("gate.min.agreement_top1", CheckResult.failed, 0.4, 0.6)]
    assert diagnose(manifest, "tflite_int8").cause.startswith("The original misses")


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_manifest_of_an_earlier_release_gets_a_page(folder):
    manifest = read_manifest(folder)

    page = page_of(manifest)

    assert all(artifact.path in page for artifact in manifest.artifacts.values())


def test_a_rebuild_shows_its_cache_hits(build, tmp_path):
    job = write_onnx(tmp_path / "net.onnx")
    build(*job)

    result = build(*job)

    assert f"{len(result.stages)} came from the cache" in (result.out / "report.html").read_text()
