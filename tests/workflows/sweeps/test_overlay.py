"""The recipe that `tune` writes."""

from pathlib import Path

import yaml

from edgebake.config.compose import as_written, compose
from edgebake.config.sections import EvalPart
from edgebake.config.user_configs import user_configs
from edgebake.workflows.remedies import Remedy
from edgebake.workflows.sweeps.overlay import overlay
from edgebake.workflows.tuning.trials import on_part

ROOT = r"""
paths: {data: "${oc.env:SECRET_DATA}/v2"}
width: 8
model: {_target_: nets.Net, width: "${width}", template: '\${x}', input_shapes: [[1, 4]], weights: runs/best.pt}
calibration: {path: "${paths.data}/train"}
eval: {dataset: {_target_: nets.Rows, root: "${hydra:runtime.cwd}/rows"}}
onnx: {metadata: {version: 1.10}}
"""


def test_it_holds_only_what_was_set_and_nothing_of_this_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET_DATA", "/mnt/customer")
    Path("conf/recipe").mkdir(parents=True)
    Path("conf/export.yaml").write_text(ROOT)
    words = ["gate.keep=0.9", "tune.trials=2", "out=tuned", f"model.labels={tmp_path}/names.txt"]
    given = (composed := as_written(words, user_configs("conf", "export"))).recipe()
    winner = Remedy("", {"quant.method": "kl", "quant.rules": [{"module": "1.10"}], "quant.refine": True})

    Path("conf/recipe/tuned.yaml").write_bytes(
        text := overlay(composed, given, on_part(winner.applied_to(given), EvalPart.held_back))
    )

    assert yaml.safe_load(text).keys() == {"model", "calibration", "eval", "onnx", "gate", "quant"}
    assert b"customer" not in text and bytes(tmp_path) not in text
    again, expected = compose(["recipe=tuned"], "conf"), on_part(winner.applied_to(given), EvalPart.all)
    expected.out, expected.tune.trials, expected.eval.dataset["root"] = again.out, again.tune.trials, "rows"
    assert again == expected
