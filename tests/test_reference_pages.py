"""The pages that restate the product: its keys, its plugin points and its messages."""

import ast
import re
from pathlib import Path

import numpy as np

from edgebake import plugin
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tools import key_reference

ROOT = Path(__file__).resolve().parent.parent
QUICK_GELU = """<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
net (float[1,16] x) => (float[1,16] y) {
    once = com.microsoft.QuickGelu<alpha = 0.5>(x)
    y = com.microsoft.QuickGelu(once)
}"""


def test_the_page_of_keys_is_current():
    assert key_reference.FILE.read_text() == key_reference.page(), "Run tools/key_reference.py."


def test_it_gives_each_keys_type_and_default():
    page = key_reference.page()
    assert "| `calibration.count` | integer from 1 | `300` | The largest number of samples" in page
    assert "| `quant.io` | `int8`, `uint8`, `float32` | `int8` |" in page
    assert "| `model.weights` | path |  |" in page and "| `model.name` | text | required |" in page


def test_the_plugin_page_has_every_name_and_only_fields_that_exist():
    page = (ROOT / "docs/plugins.md").read_text()
    assert [name for name in vars(plugin) if name[0] != "_" and not re.search(rf"[`@]{name}\b", page)] == []
    tables = re.findall(r"\| Of `(\w+)` .*\n.*\n((?:\|.*\n)+)", page)
    assert len(tables) == 3
    for name, rows in tables:
        listed = {field for row in rows.splitlines() for field in re.findall(r"`(\w+)", row.split("|")[1])}
        assert listed <= {*vars(kind := getattr(plugin, name)), *kind.__annotations__}


def test_every_quoted_message_is_one_that_the_product_gives():
    nodes = (node for file in (ROOT / "exporters").rglob("*.py") for node in ast.walk(ast.parse(file.read_text())))
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    tables = re.findall(r"\| Message .*\n.*\n((?:\|.*\n)+)", (ROOT / "docs/troubleshooting.md").read_text())
    parts = [part.strip() for row in "".join(tables).splitlines() for part in row.split("`")[1].split("…")]
    assert len(parts) > 20 and [part for part in parts if part not in texts] == []


def test_the_example_rewrite_makes_a_model_convert(build, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(8, 16)))
    words = [*onnx_recipe(onnx_model(QUICK_GELU), tmp_path), f"eval.path={tmp_path / 'x.npy'}", "targets=[tflite_fp32]"]
    result = build(*words, f"onnx.rewrites=[{ROOT / 'docs/examples/quick_gelu.py'}:expand]")
    assert result.status == "passed", result.errors
