"""What a build prints last, which has to agree with its report."""

import copy
import dataclasses
import re

import pytest

from edgebake.cli import terminal
from edgebake.cli.summary import print_summary, print_sweep
from edgebake.records.files import plain
from edgebake.records.verdict import Doubt, DoubtCause, VerdictStatus
from edgebake.workflows.report.decision import decide
from tests.workflows.report.test_decision import page_of


def answers(printed):
    """Returns the ending's text by label, in order."""
    ending = printed[printed.index("Report:") :]
    return {label: " ".join(text.split()) for label, text in re.findall(r"^(\w[\w ]+): (.*\n(?: .*\n)*)", ending, re.M)}


def test_a_passed_build_ends_with_the_verdict_the_accuracy_and_the_file(built, capsys):
    print_summary(result := built("passed"))
    found = answers(capsys.readouterr().out)

    assert list(found) == ["Report", "Verdict", "Accuracy kept", "File to take"]
    assert found["Verdict"].startswith("Ready to ship.")
    assert re.match(
        rf"[\d.]+% for {decide(result.record).file} \(95% interval: .* on 40 samples", found["Accuracy kept"]
    )
    assert found["File to take"].startswith(str(result.out / decide(result.record).file))


def test_a_build_whose_only_file_failed_offers_none(built, capsys):
    manifest = copy.deepcopy(built("failed").record)
    manifest.artifacts = {"tflite_int8": manifest.artifacts["tflite_int8"]}

    print_summary(dataclasses.replace(built("failed"), manifest=plain(manifest)))

    assert answers(capsys.readouterr().out)["File to take"] == "None yet. No file has passed its checks."


def test_a_failed_build_says_what_failed_by_how_much_and_what_to_try(built, capsys):
    manifest = copy.deepcopy(built("failed").record)
    verdict = manifest.artifacts["tflite_int8"].verification
    assert re.search(r"channels that became constant: \d, where none is allowed", decide(manifest).reason)
    verdict.checks = [check for check in verdict.checks if check.name != "dead_channels"]

    print_summary(result := dataclasses.replace(built("failed"), manifest=plain(manifest)))
    printed = capsys.readouterr()
    found, kept = (
        answers(printed.out),
        result.record.artifacts["tflite_int8"].verification.metrics["agreement_top1"].kept,
    )

    assert list(found) == ["Report", "Verdict", "Try next", "Accuracy kept", "Best passing file"]
    assert f"{kept:.1%}, where at least 98% is needed ({98 - 100 * kept:.1f} points short)" in found["Verdict"]
    assert found["Try next"].endswith(": quant.granularity=channel")
    assert found["Best passing file"].startswith(str(result.out / "model_fp32.tflite"))
    assert printed.err.count("error: ") == 2


def test_an_unverified_build_says_a_shared_doubt_once_and_offers_a_file_to_try(built, capsys):
    manifest = copy.deepcopy(built("passed").record)
    manifest.status = "unverified"
    for artifact in manifest.artifacts.values():
        artifact.verification.status = VerdictStatus.unverified
        artifact.verification.doubts = [Doubt(DoubtCause.samples, "Name more samples.")]
    result = dataclasses.replace(built("passed"), manifest=plain(manifest))

    print_summary(result)
    printed = capsys.readouterr().out
    found, file = answers(printed), decide(built("passed").record).file

    assert found["Verdict"] == "Not proven yet. No check failed, but all 3 files are unverified."
    assert (found["To prove it"], printed.count("Name more samples.")) == ("All files: Name more samples.", 1)
    assert found["File to try"].startswith(str(result.out / file))
    assert re.search(rf'(?s)File to try</p>\s*<p><b class="file"><a href="[./]*{file}"', page_of(manifest))
    assert decide(manifest).file is None  # so nothing calls it a file that passed


def test_a_sweep_ends_with_its_winner_and_explains_its_exit_status(built, capsys):
    print_sweep(result := built("sweep"))
    found = answers(capsys.readouterr().out)

    assert list(found) == ["Report", "Points", "Winner", "Build it again", "Verdict", "Accuracy kept", "File to take"]
    assert (found["Points"], found["Build it again"]) == ("2 of 4 failed, so the exit status is 3.", result.command)
    assert found["File to take"].startswith(str(result.winner.build.out / "model_int8.tflite"))


def test_a_sweep_without_a_winner_offers_no_file(built, capsys):
    print_sweep(built("lost_sweep"))

    assert list(answers(capsys.readouterr().out).items())[-1][1] == "Do not ship. None of the builds met its limits."


@pytest.mark.parametrize("kind", ["passed", "npu"])
def test_a_narrow_terminal_shows_each_file_on_one_line(built, kind, capsys, monkeypatch):
    monkeypatch.setattr(terminal, "_PIPED_WIDTH", 80)
    print_summary(result := built(kind))
    printed = capsys.readouterr().out

    for artifact in result.record.artifacts.values():
        assert re.search(rf"{artifact.path} .* {artifact.verification.status}", printed)
