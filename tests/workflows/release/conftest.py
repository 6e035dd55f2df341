import shutil

import pytest

import edgebake
from tests.targets.devices import standin
from tests.workflows.release.support import ONNX, write_project


@pytest.fixture
def project(tmp_path, pictures, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, pictures))
    return tmp_path


@pytest.fixture
def release(project, warm_workers):
    return lambda *overrides: edgebake.make_release([*ONNX, "targets=[onnx]", *overrides])


@pytest.fixture(scope="session")
def every_target(tmp_path_factory):
    compiler = standin.write(tmp_path_factory.mktemp("compiler")).path
    targets = "onnx,saved_model,pb,tflite_fp32,tflite_fp16,tflite_dynamic,tflite_int8,tflite_int16x8,edgetpu,vela"
    return [
        *ONNX,
        f"targets=[{targets}]",
        "calibration.path=pictures",
        f"edgetpu.compiler={compiler}",
        "release.allow_not_run=[edgetpu,vela]",
        "release.allow_unverified=true",
        "report.samples=0",
    ]


@pytest.fixture(scope="session")
def full_release(tmp_path_factory, pictures, lasting_pool, every_target):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgebake.engine.scheduler.Pool", lambda size: lasting_pool)
        patch.delenv("SOURCE_DATE_EPOCH", raising=False)
        patch.chdir(write_project(tmp_path_factory.mktemp("project"), pictures))
        findings = edgebake.make_release(every_target)
    assert findings.errors == []
    return findings.bundles[0]


@pytest.fixture
def bundle(release):
    return release("release.version=1.0").bundles[0]


@pytest.fixture
def full_copy(full_release, tmp_path):
    return shutil.copytree(full_release.folder, tmp_path / "copy")
