"""Text stays as it was typed, however much it looks like a number."""

import pytest

from edgebake.config.compose import compose
from edgebake.config.user_configs import user_configs
from edgebake.engine.stage import Job
from edgebake.engine.user_code import UserCode
from edgebake.workflows.sweeps.points import compose_each, expand

TORCH = ["model=torch", "model.factory=net.py:make"]
TEXTS = ["1.10", "007", "yes", "true", "1e3", "1_000", "0x1F", "inf", "12:30"]
RECIPE = """
serial: TEXT
onnx: {metadata: {a: TEXT, b: "${serial}", TEXT: c}}
model: {output_names: [TEXT], kwargs: {rate: 1e-3, on_gpu: no}}
quant: {rules: [{module: TEXT}]}
release: {name: TEXT, golden: 2}
"""


def texts_in(recipe):
    names = recipe.model.output_names
    return {*names, recipe.quant.rules[0].module, recipe.release.name}


@pytest.mark.parametrize("text", [*TEXTS, "NULL"])
def test_on_the_command_line(text):
    words = [f"model.output_names=[{text}]", f"quant.rules=[{{module: {text}}}]", f"onnx.metadata.a={text}"]

    recipe = compose([*TORCH, *words, f"release.name={text}", f"release.version={text}"])

    assert texts_in(recipe) | {recipe.onnx.metadata["a"], recipe.release.version} == {text}


@pytest.mark.parametrize("text", TEXTS)
def test_in_a_file_where_other_keys_keep_their_types(tmp_path, text):
    (tmp_path / "export.yaml").write_text(RECIPE.replace("TEXT", text))

    recipe = compose(TORCH, user_configs(tmp_path, "export"))

    assert texts_in(recipe) == {text}
    assert recipe.onnx.metadata == {"a": text, "b": text, text: "c"}
    assert (recipe.model.kwargs, recipe.release.golden) == ({"rate": 0.001, "on_gpu": False}, 2)


def test_in_a_section_and_in_a_sweep():
    assert compose([*TORCH, "release={name:007,golden:2}"]).release.name == "007"
    recipes = compose_each(expand([*TORCH, "onnx.metadata.a=1.1,1.10,null", "release.name=null"]), None)
    assert [(recipe.onnx.metadata["a"], recipe.release.name) for recipe in recipes] == [
        (text, None) for text in ("1.1", "1.10", "null")
    ]


@pytest.mark.parametrize(("typed", "text"), [(r"\${x}", "${x}"), (r"a\\\${x}", r"a\${x}")])
def test_an_escaped_interpolation_reaches_the_constructor_as_text(tmp_path, typed, text):
    inner = f"{{_target_: builtins.dict, _convert_: all, c: ['{typed}']}}"
    node = f"{{_target_: builtins.dict, a: '{typed}', b: [['{typed}']], inner: {inner}}}"
    (tmp_path / "export.yaml").write_text(f"model:\n  module: {node}")
    recipe = compose([], user_configs(tmp_path, "export"))

    with UserCode(Job({}, tmp_path / "files")) as code:
        assert (made := code.instantiate(recipe.model.module, "model.module"))["b"][0][0] == text
    assert (made["a"], made["inner"]) == (text, {"c": [text]})
