import argparse
import json

import pytest

from edgebake.cli import doctor


@pytest.mark.parametrize(("tensorflow", "tested_set"), [("2.19.1", "old"), ("2.20.0", None)])
def test_doctor_warns_outside_the_tested_sets(monkeypatch, capsys, tmp_path, tensorflow, tested_set):
    versions = {"tensorflow": tensorflow, "onnx2tf": "1.28.8", "onnx": "1.22.0", "onnx-graphsurgeon": "0.5.8"}
    installed = doctor.tool_version
    monkeypatch.setattr(doctor, "tool_version", lambda name: versions.get(name) or installed(name))
    doctor.run(argparse.Namespace(cache=str(tmp_path), json=True))

    report = json.loads(capsys.readouterr().out)
    assert report["tested_set"] == tested_set
    assert ["tensorflow 2.20.0" in warning for warning in report["warnings"]] == [True] * (tested_set is None)
