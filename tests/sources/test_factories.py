import random

import numpy as np
import pytest
from safetensors.numpy import save_file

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
        ("import torch\ndef make(): return torch.nn.Linear(2**15, 2**14, device='meta')", "the limit is 2 GiB"),
        ("import absent_package", "ModuleNotFoundError"),
        ("import torch\ndef make(): return torch.nn.Linear(5, 2)", r"inputs of the shape \[\[1, 4\]\]"),
    ],
)
def test_a_broken_factory_is_explained(build, tmp_path, code, message):
    (tmp_path / "net.py").write_text(code)
    with pytest.raises(edgebake.InputError, match=message):
        build("model=torch", f"model.factory={tmp_path}/net.py:make", *REST)


def test_a_patch_of_torch_applies_once_and_reaches_no_other_model(build, tmp_path):
    plain = "import torch\ndef make(): return torch.nn.Softsign()\n"
    patch = "old = torch.nn.Softsign.forward\ntorch.nn.Softsign.forward = lambda self, x: 3 * old(self, x)"
    for code, expected in ((plain + patch, 1.5), (plain, 0.5)):
        (tmp_path / "net.py").write_text(code)
        result = build("model=torch", f"model.factory={tmp_path}/net.py:make", *REST)
        assert result.ok
        assert edgebake.load(result.out, "onnx").run(np.ones((1, 4)))[0].tolist() == [[expected] * 4]


def test_a_vendored_library_wins_over_the_one_that_the_worker_has_imported(build, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor/huggingface_hub.py").write_text("GAIN = 5")
    start = "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/vendor')"
    (tmp_path / "net.py").write_text(start + NET.format(helpers="huggingface_hub"))
    result = build("model=torch", f"model.factory={tmp_path}/net.py:Net", *REST)
    assert edgebake.load(result.out, "onnx").run(np.ones((1, 4)))[0].tolist() == [[5] * 4]


def test_after_random_edits_the_build_is_that_of_an_empty_store(build, tmp_path, monkeypatch):
    """The many ways of editing are in tests/engine. This follows a few through every stage."""
    monkeypatch.chdir(tmp_path)
    gain = (
        "from glob import glob\nimport safetensors.numpy as s\nGAIN = {} + s.load_file(max(glob('runs/*')))['k'].item()"
    )
    (tmp_path / "net.py").write_text(NET.format(helpers="helpers"))
    (tmp_path / "runs").mkdir()
    edits = [
        lambda k: (tmp_path / "helpers.py").write_text(gain.format(k)),
        lambda k: save_file({"k": np.float32([k])}, f"runs/{k % 2}.safetensors"),
        lambda k: np.save("x.npy", np.random.default_rng(k).normal(size=(4, 4))),
    ]
    job, chance = ["model=torch", "model.factory=net.py:Net", "eval.path=x.npy", *REST], random.Random(0)
    for edit in edits:
        edit(2)
    build(*job)
    for step, edit in enumerate(chance.sample(edits, 3)):
        edit(chance.choice([3, 5]))
        assert build(*job).manifest == build(*job, f"cache=empty{step}").manifest


def test_a_module_that_only_the_export_imports_counts(build, tmp_path):
    branch = "__import__('special').GAIN if torch.onnx.is_in_onnx_export() else 2"
    (tmp_path / "net.py").write_text(
        f"import torch\nclass Net(torch.nn.Module):\n def forward(s, x): return x * ({branch})"
    )
    for gain, status in ((3, "failed"), (2, "unverified")):
        (tmp_path / "special.py").write_text(f"GAIN = {gain}")
        assert build("model=torch", f"model.factory={tmp_path}/net.py:Net", *REST).status == status
