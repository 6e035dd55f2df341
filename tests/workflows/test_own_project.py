"""The user's own Hydra project, and their live module and loaders."""

import csv
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import edgebake
from edgebake.cli.main import main
from tests.models import classifier

EXAMPLE = Path(__file__).parents[2] / "docs/examples/shapes"


def test_the_example_project_is_exported_by_one_added_file(warm_workers, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "shapes"))
    subprocess.run([sys.executable, "train.py"], check=True)
    words = ["--config-dir", "conf", "--config-name", "export", "latency.runs=0"]

    assert main(["build", "-m", *words, "quant=fast,per_tensor,mixed"]) == 0, capsys.readouterr().err

    rows = list(csv.DictReader(Path("dist/sweep.csv").read_text().splitlines()))
    assert [(row["quant"], row["metric"]) for row in rows] == [
        (name, "top1") for name in ("fast", "per_tensor", "mixed")
    ]
    assert all(float(row["value"]) > 0.9 and 0.9 < float(row["same_belief"]) < 1 for row in rows)

    def will_run():
        capsys.readouterr()
        assert main(["plan", *words, "quant=fast", "--json"]) == 0
        return {step["name"] for step in json.loads(capsys.readouterr().out)["stages"] if not step["cached"]}

    assert will_run() == set()
    for name, first in (("data", "samples:calibration"), ("model", "source")):
        with Path(f"shapes/{name}.py").open("a") as file:
            file.write("CHANGED = True\n")
        assert first in (stages := will_run()) and ("source" in stages) == (name == "model")


def test_a_live_module_and_loader_are_built_once_and_left_as_they_were(build):
    class Wrapper(torch.nn.Module):  # like a notebook's, it cannot be imported
        def __init__(self):
            super().__init__()
            self.net = classifier()

        def forward(self, image):
            return self.net(image) * 2

    torch.manual_seed(1)
    module, images = Wrapper().eval(), torch.rand(60, 3, 32, 32) * torch.rand(60, 3, 1, 1)
    loader = DataLoader(TensorDataset(images, (expected := module(images).detach()).argmax(1)), 7, shuffle=True)
    before, random = {k: v.clone() for k, v in module.train().state_dict().items()}, torch.get_rng_state()
    words = ["targets=[tflite_int8]", "calibration.count=30", "verify.count=30"]

    first = build(*words, model=module, calibration=loader)

    verdict = first.artifacts["tflite_int8"]["verification"]
    assert (first.ok, verdict["calibration_overlap"], verdict["metrics"]["top1"]["reference"]) == (True, 0, 1)
    assert "before you pass it" in edgebake.load(first.out, "tflite_int8").contract.random_weights
    found = edgebake.load(first.out, "tflite_int8").run(images.numpy())[0]
    assert abs(found - expected.numpy()).max() < 0.1 * abs(expected).max()
    assert all(part.training for part in module.modules()) and torch.equal(random, torch.get_rng_state())
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())

    assert all(stage.cached for stage in build(*words, model=module, calibration=DataLoader(loader.dataset, 2)).stages)
    module.net[0].weight.data[0, 0, 0, 0] += 1
    assert not any(step.cached for step in edgebake.plan(words, model=module, calibration=loader))


SCRIPT = """
import sys, torch, edgebake.sources.pytorch.snapshots as snapshots, pathlib
from edgebake.records.contract import Tensor
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()
torch.manual_seed(0)
snapshots.write_snapshot(Net(2, 2), [Tensor("x", [1, 2])], pathlib.Path(sys.argv[1]))
"""


def test_a_scripts_class_gives_the_same_snapshot_in_every_run(tmp_path, monkeypatch):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    for name in ("a", "b"):
        monkeypatch.setattr(sys, "argv", ["script.py", str(tmp_path / name)])
        runpy.run_path(str(script), run_name="__main__")

    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


NET = """
import torch
LIMIT, GAIN = 2.0, {}
class Net(torch.nn.Module):
    def forward(self, x):
        return x.clamp(max=LIMIT) * 2 + GAIN.get("offset", 0)
"""


def test_a_module_is_built_as_it_is_now_and_not_as_its_file_says(build, tmp_path, monkeypatch):
    (tmp_path / "edited_net.py").write_text(NET)
    monkeypatch.syspath_prepend(tmp_path)
    module, samples = (file := __import__("edited_net")).Net(), torch.rand(4, 5) * 9
    (tmp_path / "edited_net.py").write_text(NET.replace("* 2", "* 30"))
    file.LIMIT, file.GAIN["offset"] = 5.0, 1

    result = build("targets=[onnx]", model=module, eval=samples)

    found = edgebake.load(result.out, "onnx").run(samples.numpy())[0]
    torch.testing.assert_close(torch.from_numpy(found), samples.clamp(max=5) * 2 + 1)


def test_a_patched_library_that_shows_on_one_sample_is_refused(build, monkeypatch):
    monkeypatch.setattr(torch.nn.Tanh, "forward", lambda self, x: torch.where(x == 0.25, 9, x.tanh()))
    (samples := torch.rand(40, 5))[31, 2] = 0.25

    with pytest.raises(edgebake.InputError, match="computes other outputs than the one that was passed"):
        build("targets=[onnx]", model=torch.nn.Tanh(), eval=samples)


def test_a_copy_that_would_run_the_callers_module_is_refused():
    forward = (module := torch.nn.BatchNorm1d(5)).forward
    module.forward = lambda x: forward(x) * 2

    with pytest.raises(edgebake.InputError, match=r"Call module.eval\(\)"):
        edgebake.plan(["targets=[onnx]"], model=module, eval=torch.rand(4, 5, 3))
    assert module.num_batches_tracked == 0
    assert edgebake.plan(["targets=[onnx]"], model=module.eval(), eval=torch.rand(4, 5, 3))


def test_a_class_that_drops_a_setting_from_its_copies_is_refused():
    class Forgetful(torch.nn.LeakyReLU):
        def __getstate__(self):
            return vars(self) | {"negative_slope": 0.01}

    with pytest.raises(edgebake.InputError, match=r"loses Forgetful\.negative_slope"):
        edgebake.plan(["targets=[onnx]"], model=Forgetful(0.5), eval=torch.rand(4, 5))


def test_a_live_module_takes_the_place_of_the_recipes_model(build, pictures):
    words = ["model=timm", "model.name=resnet18", "model.kwargs.drop_rate=0.1", "input.size=[32,32]", "targets=[onnx]"]

    result = build(*words, "input=unit", f"eval.path={pictures}", model=(module := classifier()))

    (found,) = edgebake.load(result.out, "onnx").run((image := torch.rand(1, 3, 32, 32)).numpy())
    torch.testing.assert_close(torch.from_numpy(found), module.eval()(image))
    with pytest.raises(edgebake.InputError, match=r"mine is defined in the running script.* Put it in a file"):
        edgebake.plan([*words, "+eval.metrics.mine=__main__:mine"], model=module)
