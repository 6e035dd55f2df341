import json
import os
import re
import shutil
from importlib.util import find_spec

import pytest

import edgebake
from tests.conftest import CLASSIFIER
from tests.engine.support import ran, write_onnx


@pytest.fixture
def job(build, tmp_path, pictures, other_pictures):
    """The overrides of an INT8 build that has run once."""
    if not find_spec("torch"):
        pytest.skip("the extra `torch` is not installed")
    shutil.copytree(pictures, tmp_path / "calibration")
    data = [f"calibration.path={tmp_path / 'calibration'}", f"eval.path={other_pictures}"]
    overrides = [*CLASSIFIER, *data, "targets=[onnx,tflite_int8]", f"out={tmp_path / 'out'}"]
    assert build(*overrides).status == "passed"
    return overrides


def test_a_second_run_executes_no_stage_and_imports_no_framework(job, cli, tmp_path):
    before = (tmp_path / "out/manifest.json").read_bytes()

    done = cli("build", *job, "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})

    stages = json.loads(done.stdout)["stages"]
    assert done.returncode == 0
    assert len(stages) > 10
    assert all(stage["cached"] for stage in stages)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "hydra" in imported
    assert not imported & {"torch", "tensorflow", "onnx", "onnxruntime", "numpy"}
    assert (tmp_path / "out/manifest.json").read_bytes() == before


def test_one_changed_calibration_image_reruns_only_what_depends_on_it(job, build, tmp_path):
    from PIL import Image

    Image.new("RGB", (60, 40), (255, 0, 250)).save(tmp_path / "calibration/003.png")
    reasons = {step.name: step.reason for step in edgebake.plan(job) if not step.cached}
    assert reasons["samples:calibration"] == "input sample/003.png changed"

    rerun = ran(build(*job))

    assert {"samples:calibration", "survey", "tflite_int8", "verify:tflite_int8"} <= rerun <= set(reasons)
    assert not rerun & {"source", "export", "onnx", "convert", "tflite_fp32", "reference:eval", "verify:onnx"}


def test_a_changed_tolerance_runs_only_the_verdict(job, build):
    changed = [*job, "target.tflite_int8.min_sqnr_db=6.25"]
    (step,) = (step for step in edgebake.plan(changed) if not step.cached)

    assert re.fullmatch(r"setting limits.tolerance.min_sqnr_db: .* -> 6.25", step.reason)
    assert ran(build(*changed)) == {"verify:tflite_int8"}


def test_a_moved_project_is_cached_and_its_manifest_is_the_same(job, build, tmp_path):
    moved = tmp_path / "my data, 模型"
    (tmp_path / "calibration").rename(moved)

    result = build(*job, f"calibration.path={moved}", f"out={moved}=out")

    text = (result.out / "manifest.json").read_text()
    assert ran(result) == set()
    assert text == (tmp_path / "out/manifest.json").read_text()
    assert tmp_path.parent.name not in text
    assert not re.search(r'seconds|"time|\d{4}-\d\d-\d\dT', text)


def test_weights_replaced_at_the_same_path_are_built_again(build, tmp_path):
    path = tmp_path / "my models/模型/epoch=9-step=87.onnx"
    first = build(*write_onnx(path, seed=1))
    stamp = path.stat()
    overrides = write_onnx(path, seed=2)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))

    assert build(*overrides).artifacts["onnx"]["sha256"] != first.artifacts["onnx"]["sha256"]
