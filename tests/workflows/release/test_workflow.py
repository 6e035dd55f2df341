"""Runs the steps of the example workflow, with a stand-in for `gh` that keeps releases in a folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.workflows.release.letters import train, write_letters

WORKFLOW = Path(__file__).parents[3] / "docs/release-workflow.yml"
RECIPE = """model: {kind: onnx, path: letters.onnx, task: classify, labels: letters.txt}
targets: [onnx]
eval: {path: val.npz, labels: val.npz}
"""
GH = """#!/bin/bash
set -e
[ "$1" = release ]
verb=$2 tag=$3
shift 3
case $verb in
  list) ls -t "$RELEASES";;
  view) ls "$RELEASES/$tag";;
  download) while [ $# != 0 ]; do [ "$1" = --dir ] && to=$2 || files+=("$RELEASES/$tag/"$2); shift 2; done
    cp "${files[@]}" "$to";;
  create) mkdir "$RELEASES/$tag"; for word; do [[ $word == --* ]] || cp "$word" "$RELEASES/$tag"; done;;
  *) exit 1;;
esac
"""


@pytest.fixture
def github(tmp_path):
    """Returns a function that runs a job in a fresh checkout, and gives its exit status and its summary."""
    releases, programs, checkout = tmp_path / "releases", tmp_path / "bin", tmp_path / "checkout"
    for folder in (releases, programs):
        folder.mkdir()
    for name, text in (("gh", GH), ("edgebake", f'#!/bin/sh\nexec "{sys.executable}" -m edgebake "$@"\n')):
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)

    def run(weights, tag=None, recipes="letters"):
        shutil.rmtree(checkout, ignore_errors=True)
        (checkout / "conf/recipe").mkdir(parents=True)
        write_letters(checkout, weights)
        for name in recipes.split(","):
            (checkout / f"conf/recipe/{name}.yaml").write_text(RECIPE)
        (summary := tmp_path / "summary").write_text("")
        (exported := tmp_path / "env").write_text("")
        env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "RELEASES": str(releases), "RECIPES": recipes}
        env |= {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_ENV": str(exported)}
        env |= {"GITHUB_REF_TYPE": "tag" if tag else "branch", "GITHUB_REF_NAME": tag or "7/merge"}
        committing = (
            "git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -q --no-gpg-sign -m a"
        )
        steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["release" if tag else "pull-request"]["steps"]
        for script in [committing, *(step["run"] for step in steps if " install " not in step.get("run", " install "))]:
            env |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
            if status := subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=checkout, env=env).returncode:
                break
        return status, summary.read_text()

    return run


def test_a_first_release_a_hotfix_a_new_recipe_and_a_pull_request(github, tmp_path):
    poor, good, releases = train(0, each=30), train(0), tmp_path / "releases"
    (releases / "v1.0.0").mkdir()
    (releases / "v1.0.0/firmware.tar.gz").touch()

    status, summary = github(poor, "v1.9.0")
    assert status == 0 and "was not compared with a baseline" in summary

    status, summary = github(good, "v1.10.0", "letters,digits")
    assert (
        status == 0 and "The baseline is letters v1.9.0, from commit" in summary and "no release of digits" in summary
    )

    status, summary = github(poor, "v1.9.1")
    assert status == 0 and "The baseline is letters v1.9.0" in summary

    status, summary = github(poor, "v1.11.0", "signs,letters")
    assert status == 3 and "The baseline is letters v1.10.0" in summary and "no release of signs" in summary

    status, summary = github(poor, recipes="letters,signs")
    assert status == 3 and "## edgebake build: failed" in summary and "## edgebake build: passed" in summary
    assert "The baseline is letters v1.10.0" in summary and (tmp_path / "checkout/reports/letters.xml").is_file()
    assert sorted(path.name for path in releases.iterdir()) == ["v1.0.0", "v1.10.0", "v1.9.0", "v1.9.1"]
    assert len(list((releases / "v1.10.0").iterdir())) == 4


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH; conda-forge has it")
def test_the_workflow_passes_actionlint():
    run = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
