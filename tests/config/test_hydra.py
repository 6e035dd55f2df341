import re
from datetime import date

import pytest

from edgebake.cli.main import main
from edgebake.config.compose import compose
from edgebake.config.descriptions import descriptions, groups
from edgebake.config.overrides import GROUPS
from edgebake.config.user_configs import user_configs
from edgebake.records.errors import InputError
from edgebake.workflows.sweeps.points import expand
from tests.config.test_recipes import ONNX, write

FILES = {
    "quant/mine.yml": "defaults: [per_tensor]\nmethod: kl\n",
    "recipe/short.yml": "defaults:\n  - override /model: onnx\n  - override /quant: mine\nmodel: {path: a.onnx}\n",
    "data/small.yaml": "side: 32\nclasses: 3\n",
    "data/large.yaml": "side: 64\nclasses: 5\n",
    "model/net.yaml": "_target_: nets.Net\nwidth: 8\n"
    "head: {_target_: nets.Head, n: '${data.classes}', w: '${model.width}'}",
    "train.yaml": "defaults:\n  - data: small\n  - model: net\nlogs: ${their_resolver:x}\nseed: ???\n",
    "whole.yaml": "defaults: [train, _self_]\nmodel:\n  input_shapes: [[1, 3, '${data.side}', '${data.side}']]\n",
    "experiment/coarse.yaml": "# @package _global_\ndefaults:\n  - override /quant: per_tensor\nverify: {count: 5}\n",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        write(tmp_path / "conf" / name, text)
    return tmp_path / "conf"


def with_root(folder, text, *overrides):
    write(folder / "root.yaml", text)
    return compose(overrides, user_configs(folder, "root"))


def test_every_packaged_member_composes_and_changes_the_recipe():
    plain = compose(ONNX)
    members = [f"{group}={name}" for group in GROUPS[1:-1] for name in groups(None)[group]]

    assert [word for word in members if compose([*ONNX, word]) == plain] == ["eval=full", "quant=default"]


def test_a_users_member_works_by_name_in_a_defaults_list_and_in_a_sweep(folder):
    for words in ([*ONNX, "quant=mine"], ["recipe=short"]):
        quant = compose(words, folder).quant
        assert (quant.method, quant.granularity) == ("kl", "tensor")
    assert compose(["recipe=short", "quant=default"], folder).quant == compose(ONNX).quant
    assert compose([*ONNX, "quant={method:kl}"]).quant.method == "kl"
    assert {point.values["quant"] for point in expand(["quant=glob(*)"], folder)} >= {"default", "per_tensor", "mine"}
    (point,) = expand([*ONNX, "+experiment=glob(*)"], folder)
    recipe = compose(point.overrides, folder)
    assert (recipe.verify.count, recipe.quant.granularity) == (5, "tensor")


def test_a_root_config_composes_the_training_tree_and_its_model_is_the_module(folder):
    recipe = compose(["data=large", "data.classes=7", "model.width=4", "quant=mine"], user_configs(folder, "whole"))

    assert recipe.model.module == {
        "_target_": "nets.Net",
        "width": 4,
        "head": {"_target_": "nets.Head", "n": 7, "w": 4},
    }
    assert (recipe.model.kind, recipe.model.input_shapes, recipe.quant.method) == ("torch", [[1, 3, 64, 64]], "kl")


@pytest.mark.parametrize(
    "defaults",
    [
        "[edgebake, data: small, _self_, override model: onnx]",
        "[_self_, data: small, model: onnx]",
        "[data: small, override /model: onnx]",
        "[data: small, model: onnx, recipe: audio]",
    ],
)
def test_a_root_config_lists_only_the_groups_that_it_wants(folder, defaults):
    text = f"defaults: {defaults}\nmodel: {{path: a.onnx}}\ninput: {{channels: '${{data.classes}}'}}\n"

    recipe = with_root(folder, text, "gate=strict")

    assert (recipe.model.kind, recipe.input.channels, recipe.gate.keep) == ("onnx", 3, 0.99)
    assert "tflite_int8" in recipe.target


def test_a_part_of_the_training_model_can_be_the_module(folder):
    text = "defaults: [train, _self_]\nmodel:\n  module: ${model.head}\n"
    assert with_root(folder, text).model.module == {"_target_": "nets.Head", "n": 3, "w": 8}


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("defaults: [whole]\nqaunt: {method: kl}", [], "Did you mean 'quant.method'"),
        ("defaults: [whole]", ["qaunt.method=kl"], "Did you mean 'quant.method'"),
        ("defaults: [whole]", ["data.sid=3"], "Could not override 'data.sid'"),
        ("defaults: [whole]", ["quant=mien"], "Did you mean 'mine'"),
        ("defaults: [whole]", ["out=${logs}"], "their_resolver"),
        ("defaults: [whole]", ["out=${data.nothing}"], "data.nothing"),
        ("defaults: [whole]\nhydra: {job: {chdir: true}}", [], "hydra.job.chdir is set"),
        ("defaults: [whole]", ["hydra.sweep.subdir=x"], "hydra.sweep.subdir is set"),
        ("defaults: [whole]", ["hydra/job_logging=disabled"], "hydra.job_logging"),
        ("defaults: [root]", [], "includes itself"),
    ],
)
def test_a_mistake_around_a_root_config_is_named(folder, text, overrides, message):
    with pytest.raises(InputError, match=message):
        with_root(folder, text, *overrides)


@pytest.mark.parametrize("text", ["defaults: [override job_logging: colourful]", "job: {chdir: true}"])
def test_a_training_configs_hydra_group_can_be_left_out_as_the_message_says(folder, text):
    write(folder / "hydra/theirs.yaml", text)
    write(folder / "logged.yaml", "defaults: [whole, hydra: theirs]")
    with pytest.raises(InputError, match="`- override hydra: null`"):
        with_root(folder, "defaults: [logged]")
    assert with_root(folder, "defaults: [logged, override hydra: null]").model.module["width"] == 8


def test_a_root_config_has_to_be_there(folder):
    with pytest.raises(InputError, match="Did you mean 'whole'"):
        user_configs(folder, "hwole")
    with pytest.raises(InputError, match="--config-dir"):
        user_configs(None, "whole")


def test_hydras_resolvers_and_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WHO", "me")
    words = [*ONNX, "quant=per_tensor", "hydra.run.dir=${oc.env:WHO}/${now:%Y}/${hydra:runtime.choices.quant}"]

    assert compose(words).out == str(tmp_path / f"me/{date.today().year}/per_tensor")
    assert compose([*words, "out=here"]).out == str(tmp_path / "here")
    assert [compose([*ONNX, "hydra.sweep.dir=all"], sweep=sweep).out for sweep in (True, False)] == [
        str(tmp_path / name) for name in ("all", "dist")
    ]


def test_a_dotted_session_option_stays_one_name():
    words = [
        "runtime.session_options.session.intra_op.allow_spinning=0",
        "runtime.session_options.enable_mem_pattern=false",
    ]
    options = compose([*ONNX, *words]).runtime.session_options
    assert options == {"session.intra_op.allow_spinning": 0, "enable_mem_pattern": False}


def test_every_key_has_a_description():
    assert [key for key, text in descriptions().items() if not text] == []


def test_help_lists_groups_and_keys(folder, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["build", "--help", "--config-dir", str(folder)])
    printed = capsys.readouterr().out

    assert re.search(r"quant: best, default, .*mine.*per_tensor", printed) and "data: large, small" in printed
    assert re.search(r"calibration.count +The largest number of samples to calibrate on", printed)
