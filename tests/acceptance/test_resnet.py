"""Pretrained ResNet-18, which these tests download."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.real_data
ROOT = Path(__file__).resolve().parents[2]


def test_int8_agrees_with_float_and_fits_both_npus(build, real_data):
    imagenet = real_data / "imagenet"
    job = ["model=timm", "model.name=resnet18.a1_in1k", f"calibration.path={imagenet / 'calibration'}"]
    job += [f"eval.path={imagenet / 'val'}", f"eval.labels={imagenet / 'classes.txt'}"]
    metrics = build(*job, "targets=[tflite_int8]").artifacts["tflite_int8"]["verification"]["metrics"]
    npus = build(*job, "targets=[edgetpu,vela]", "edgetpu.compile=false", "eval.count=6", "quant.refine=false")

    assert metrics["agreement_top1"]["value"] >= 0.94
    assert metrics["top1"]["kept"] >= 0.99
    assert npus.artifacts["edgetpu"]["analysis"]["blockers"] == []
    assert npus.artifacts["vela"]["vela"]["mapped_share"] == 1


def install(source, folder):
    """An environment with only edgebake of its own. The toolchain is borrowed from this one."""
    venv.create(folder)
    (packages,) = folder.glob("lib/*/site-packages")
    borrowed = [path for path in (*site.getsitepackages(), *sys.path) if path.endswith("-packages")]
    (packages / "toolchain.pth").write_text("\n".join(borrowed))
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", *options, source], check=True)
    return folder / "bin/edgebake", {
        p.relative_to(packages) for p in packages.glob("edgebake/**/*.*") if p.suffix != ".pyc"
    }


def test_a_wheel_and_a_git_install_run_the_demo_from_a_users_project(real_data, tmp_path):
    checkout, project = tmp_path / "checkout", tmp_path / "project"
    for name in ("conf", "exporters", "patches"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
        (project / name).mkdir(parents=True)
        (project / name / "__init__.py").write_text("raise ImportError('the project\\'s own package')")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, checkout)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all"],
    ):
        subprocess.run(["git", *words], cwd=checkout, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, checkout], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {name.partition("/")[0].partition("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"edgebake"}

    installs = [install(wheel, tmp_path / "from_wheel"), install(f"git+{checkout.as_uri()}", tmp_path / "from_git")]
    assert installs[0][1] == installs[1][1]
    for command, _ in installs:
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        done = subprocess.run(
            [command, "build", "recipe=demo"], cwd=project, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("compared only on the sample photos") == 1
        artifacts = json.loads((project / "dist/manifest.json").read_text())["artifacts"]
        verdicts = [artifact["verification"] for artifact in artifacts.values()]
        assert [(v["status"], {doubt["cause"] for doubt in v["doubts"]}) for v in verdicts] == [
            ("unverified", {"sample_photos"})
        ] * 8
        shutil.rmtree(project / "dist")
