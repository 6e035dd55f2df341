import argparse
import fractions
import functools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from omegaconf import OmegaConf

import edgebake
from edgebake.engine.stage import Job
from edgebake.sources.pytorch import WithWeights
from edgebake.sources.pytorch.weights import load_weights, read_state_dict, strip_prefix
from tests.conftest import CLASSIFIER
from tests.models import classifier

X = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)


@pytest.fixture
def trained():
    torch.manual_seed(7)
    return classifier()


def assert_holds(result, module):
    (found,) = edgebake.load(result.out, "onnx").run(X)
    np.testing.assert_allclose(found, module(torch.from_numpy(X)).detach(), atol=1e-5)


def save_lightning(state, path):
    state = {f"net.{key}": value for key, value in state.items()} | {"loss.weight": torch.ones(10)}
    extras = {"hyper_parameters": argparse.Namespace(folder=path.parent), "best": np.float64(0.5), "epoch": 9}
    torch.save({"state_dict": state, **extras}, path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("plain.pt", torch.save),
        ("old.pth", lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False)),
        ("model.safetensors", safetensors.torch.save_file),
        ("my models/模型/epoch=9-step=87.ckpt", save_lightning),
    ],
)
def test_each_format_gives_the_trained_model(build, tmp_path, trained, name, save):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    save(trained.state_dict(), tmp_path / name)
    assert_holds(build(*CLASSIFIER, f"model.weights={tmp_path / name}", "targets=[onnx]"), trained)


def test_weights_replaced_at_the_same_path_are_rebuilt(build, tmp_path, trained):
    for module in (trained, classifier()):
        torch.save(module.state_dict(), tmp_path / "w.pt")
        assert_holds(build(*CLASSIFIER, f"model.weights={tmp_path / 'w.pt'}", "targets=[onnx]"), module)


def test_a_pickle_is_refused_by_name_until_the_user_opts_in(build, tmp_path, trained):
    torch.save({"model": trained, "split": fractions.Fraction(1, 3)}, tmp_path / "whole.pt")
    recipe = [*CLASSIFIER, f"model.weights={tmp_path / 'whole.pt'}", "targets=[onnx]"]
    with pytest.raises(edgebake.InputError, match=r"fractions\.Fraction.*model\.allow_pickle=true"):
        build(*recipe)
    assert_holds(build(*recipe, "model.allow_pickle=true"), trained)


class Touching:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copyfile, (__file__, self.path)


def test_what_lightning_and_hydra_store_beside_the_weights_is_passed_over(tmp_path, trained):
    config = OmegaConf.create({"sizes": [1, 2], "net": {"width": "${sizes.0}"}})
    arguments = {
        "net": trained,
        "optimizer": functools.partial(torch.optim.Adam, lr=1),
        "x": Touching(tmp_path / "ran"),
    }
    state, path = trained.state_dict(), tmp_path / "last.ckpt"
    for beside in ({"config": config}, {"pytorch-lightning_version": "2.6", "hyper_parameters": [config, arguments]}):
        torch.save({"state_dict": state, **beside}, path)
        torch.testing.assert_close(read_state_dict(Job({"weights": path}, tmp_path), WithWeights()), state)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: torch.save(classifier(classes=4).state_dict(), path), "[4, 32] in the file, [10, 32] in the"),
        (lambda path: torch.save({"epoch": 3}, path), "holds no state dict"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_bytes(b""), "not a readable PyTorch"),
    ],
)
def test_unusable_weights_are_explained(build, tmp_path, write, message):
    write(tmp_path / "w.pt")
    with pytest.raises(edgebake.InputError, match=re.escape(message)):
        build(*CLASSIFIER, f"model.weights={tmp_path / 'w.pt'}", "targets=[onnx]")


def test_two_copies_in_one_checkpoint_need_a_choice(build, tmp_path, trained):
    both = torch.nn.ModuleDict({"student": classifier(), "ema": trained})
    torch.save(both.state_dict(), tmp_path / "w.pt")
    recipe = [*CLASSIFIER, f"model.weights={tmp_path / 'w.pt'}", "targets=[onnx]"]
    with pytest.raises(edgebake.InputError, match=r"model\.weights_prefix"):
        build(*recipe)
    assert_holds(build(*recipe, "model.weights_prefix=ema"), trained)


def test_a_module_that_checks_the_version_of_its_state_dict_loads(tmp_path):
    from torchvision.models import mnasnet0_5

    saved, fresh = mnasnet0_5(), mnasnet0_5()
    load_weights(fresh, dict(saved.state_dict()), tmp_path / "w.pt")
    assert torch.equal(fresh.layers[0].weight, saved.layers[0].weight)


@pytest.mark.parametrize("prefix", ["", "generator."])
def test_a_layer_may_take_its_weights_under_their_older_names(prefix):
    module, path = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 3)), Path("old.pt")
    old = {"weight_g": torch.rand(3, 1), "weight_v": torch.randn(3, 4), "bias": torch.randn(3)}

    load_weights(module, strip_prefix({prefix + key: value for key, value in old.items()}, module, path, None), path)

    torch.testing.assert_close(module.weight, old["weight_g"] * torch.nn.functional.normalize(old["weight_v"]))
    with pytest.raises(edgebake.InputError, match="of another shape"):
        load_weights(module, old | {"weight_v": torch.randn(3, 5)}, path)
