import numpy as np
import pytest

import edgebake

NET = """
import torch
from {helpers} import GAIN

class Net(torch.nn.Module):
    def forward(self, x):
        return x * GAIN
"""
REST = ["model.input_shapes=[[1,4]]", "targets=[onnx]", "verify.noise=true"]


@pytest.mark.parametrize(("factory", "helpers"), [("zoo.net:Net", ".helpers"), ("zoo/net.py:Net", "helpers")])
def test_editing_a_helper_module_rebuilds(build, tmp_path, monkeypatch, factory, helpers):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "zoo").mkdir()
    (tmp_path / "zoo/net.py").write_text(NET.format(helpers=helpers))
    for gain, cached in ((2, False), (2, True), (3, False)):
        (tmp_path / "zoo/helpers.py").write_text(f"GAIN = {gain}")
        result = build("model=torch", f"model.factory={factory}", *REST)
        assert all(stage.cached for stage in result.stages) == cached
        assert edgebake.load(result.out, "onnx").run(np.ones((1, 4)))[0].tolist() == [[gain] * 4]
    assert sorted(path.name for path in (tmp_path / "zoo").iterdir()) == ["helpers.py", "net.py"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def mak(): pass", "Did you mean 'mak'"),
        ("def make(): return 3", "returned a int"),
        ("def make():\n    raise KeyError('depth')", r"KeyError, at .*net.py line 2"),
        ("import absent_package", "ModuleNotFoundError"),
        ("import torch\ndef make(): return torch.nn.Linear(5, 2)", r"inputs of the shape \[\[1, 4\]\]"),
    ],
)
def test_a_broken_factory_is_explained(build, tmp_path, code, message):
    (tmp_path / "net.py").write_text(code)
    with pytest.raises(edgebake.InputError, match=message):
        build("model=torch", f"model.factory={tmp_path}/net.py:make", *REST)
