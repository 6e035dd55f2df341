from xml.etree import ElementTree

import pytest

from edgebake.cli.main import main
from edgebake.workflows.release.checks import Check, Findings
from edgebake.workflows.release.ci import job_summary, junit_xml
from tests.workflows.release.support import ONNX

REPORTS = ["--junit", "reports/junit.xml", "--summary", "summary.md"]


def counts():
    (suite,) = ElementTree.parse("reports/junit.xml").getroot()
    assert len(suite) == int(suite.get("tests"))
    return [len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error")]


def test_exit_statuses_and_reports(project, warm_workers, capsys):
    release = ["release", *ONNX, "targets=[onnx]", "release.version=1", *REPORTS]
    assert (main([*release, "gate.min.agreement_top1=1.5"]), counts()) == (3, [1, 0])
    assert (main([*release, "release.gold=1"]), counts()) == (2, [0, 1])
    assert (main(release), counts()) == (0, [0, 0])
    assert (main(["verify", "dist/release/net-1.tar.gz", *REPORTS]), counts()) == (0, [0, 0])
    (project / "dist/release/net-1/labels.txt").write_text("other")
    assert (main(["verify", "dist/release/net-1", *REPORTS]), counts()) == (3, [1, 0])
    assert "labels.txt does not match" in capsys.readouterr().err
    assert main(["verify", "dist", "--junit", "pictures"]) == main(["verify", "net.onnx"]) == 2
    summary = (project / "summary.md").read_text()
    titles = [line.removeprefix("## edgebake ") for line in summary.splitlines() if line.startswith("##")]
    assert titles == ["release: failed", "release: invalid", "release: passed", "verify: passed", "verify: failed"]
    assert (project / "dist/release/net-1.tar.gz.sha256").read_text()[:64] in summary


@pytest.mark.parametrize("flag", ["--junit", "--summary"])
def test_a_report_is_not_written_into_another_file(project, flag, capsys):
    before = (project / "net.onnx").read_bytes()

    assert main(["verify", "dist", flag, "net.onnx"]) == 2
    assert flag in capsys.readouterr().err and (project / "net.onnx").read_bytes() == before


def test_any_message_fits_both_formats():
    findings = Findings([Check("net", "vela", "not_run", "a | <b>\n\x1b[0m \udcff")])
    assert ElementTree.fromstring(junit_xml("verify", findings)).find(".//skipped").text == "a | <b>\n?[0m ?"
    assert rb"| net | vela | not_run | a \| \<b\> " in job_summary("verify", findings)
