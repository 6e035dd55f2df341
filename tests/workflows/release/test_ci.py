import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from edgebake.cli.main import main
from edgebake.workflows.release.checks import Check, Findings
from edgebake.workflows.release.ci import job_summary, junit_xml
from tests.workflows.release.support import ONNX

WORKFLOW = Path(__file__).parents[3] / "docs/release-workflow.yml"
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


def test_the_workflows_own_commands_work(project, warm_workers):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release"]["steps"]
    (line,) = [step["run"] for step in steps if step.get("run", "").startswith("edgebake release")]
    values = {"$RECIPES": "own", "$GITHUB_REF_NAME": "v1.2", "$BASELINE": "null", "$GITHUB_STEP_SUMMARY": "summary.md"}
    for name, value in values.items():
        line = line.replace(name, value)
    (project / "conf/recipe").mkdir(parents=True)
    (project / "conf/recipe/own.yaml").write_text(
        "model: {kind: onnx, path: net.onnx}\ntargets: [onnx]\ninput: {divisor: 255}\neval: {path: pictures}\n"
    )
    assert main(shlex.split(line)[1:]) == 0
    assert (project / "dist/release/own-v1.2.tar.gz").is_file()


@pytest.mark.parametrize(
    ("tag", "assets", "has_baseline"),
    [
        ("", "", False),
        ("v1", "firmware.tar.gz", False),
        ("v1", "a-v1.tar.gz a-v1.tar.gz.sha256", False),
        ("v1", "a-v1.tar.gz a-v1.tar.gz.sha256 b-v1.tar.gz b-v1.tar.gz.sha256", True),
    ],
)
def test_the_workflow_takes_a_baseline_only_from_bundles(tag, assets, has_baseline, tmp_path):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release"]["steps"]
    (script,) = [step["run"] for step in steps if "gh release download" in step.get("run", "")]
    answers = f'list) echo {tag};; view) printf "%s\\n" {assets};; download) {str(has_baseline).lower()};;'
    gh = f"gh() {{ case $2 in {answers} esac; }}"

    subprocess.run(["bash", "-ec", f"RECIPES=a,b GITHUB_ENV=env; {gh}\n{script}"], cwd=tmp_path, check=True)

    assert (tmp_path / "env").exists() == has_baseline


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH; conda-forge has it")
def test_the_workflow_passes_actionlint():
    run = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
