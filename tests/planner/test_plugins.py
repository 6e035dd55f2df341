"""A package outside ours adds a target, a source and a consumer."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.data.stages import prepare
from edgebake.engine.graph import Graph

ENTRY_POINTS = """[edgebake.targets]
stamped = toy_plugin.target:TARGET
[edgebake.sources]
linear = toy_plugin.source:SOURCE
[edgebake.consumers]
kiosk = toy_plugin.consumer:CONSUMER
"""
JOB = ["model=linear", "model.matrix=my matrix.txt", "consumer=kiosk", "verify.noise=true", "cache=cache"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """As pip leaves a package."""
    site = shutil.copytree(Path(__file__).with_name("toy"), tmp_path / "site")
    (info := site / "toy_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: toy-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (tmp_path / "my matrix.txt").write_text("1 2 3\n0 -1 0\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    return site


def test_its_slices_build_and_their_settings_and_code_are_in_the_keys(site, cli, tmp_path):
    def stale(*overrides):
        stages = json.loads(cli("plan", "--json", *JOB, *overrides).stdout)["stages"]
        return next((stage["name"] for stage in stages if not stage["cached"]), None)

    built = cli("build", "--json", *JOB, "stamped.text=final")

    assert json.loads(built.stdout)["artifacts"]["stamped"]["status"] == "unverified", built.stderr
    assert onnx.load(tmp_path / "dist/model_stamped.onnx").doc_string == "final"
    assert (tmp_path / "dist/inputs.txt").read_text() == "onnx x"
    assert edgebake.load(tmp_path / "dist", "stamped").run(np.ones((1, 3), "float32"))[0].tolist() == [[6, -1]]
    assert (stale("stamped.text=final"), stale()) == (None, "stamp")
    for file, first in (("target.py", "stamp"), ("source.py", "source")):
        (path := site / "toy_plugin" / file).write_text(path.read_text() + "# edited\n")
        assert stale("stamped.text=final") == first


def test_its_checks_and_its_faults_get_messages(site, cli):
    def refusal(*overrides):
        run = cli("plan", *JOB, *overrides)
        assert (run.returncode, "Traceback" in run.stderr) == (2, False)
        return run.stderr

    assert "consumer=kiosk needs slim files" in refusal("onnx.slim=false")
    assert "Did you mean 'stamped.text'" in refusal("stamped.txet=a")
    (site / "toy_plugin/conf/target/stamped.yaml").unlink()
    assert "must ship conf/target/stamped.yaml" in refusal()
    (site / "toy_plugin/target.py").write_text("import absent")
    assert "Cannot load the target 'stamped'" in refusal()


def test_a_stage_is_held_to_what_it_declares(tmp_path):
    for inputs in ({}, {"contract": tmp_path, "weights": tmp_path}):
        with pytest.raises(TypeError, match="declares that it reads"):
            Graph().add("samples", prepare, inputs)
    with pytest.raises(TypeError, match="does not declare that it writes"):
        Graph().add("samples", prepare, {"contract": tmp_path, "sample/a": tmp_path}) / "model.onnx"
