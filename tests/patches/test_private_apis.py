"""Other libraries' private APIs are touched only in patches/shims, where a probe says whether they are still there."""

import argparse
import ast
import json
import os
import re
from pathlib import Path

import pytest

from edgebake.cli import doctor
from edgebake.patches.shims import (
    hydra_loader,
    onnx2tf_layers,
    onnxslim_weight_tying,
    ray_dashboard,
    repeatable_pickles,
    tensor_ops,
    tensorflow_freezing,
)
from edgebake.patches.shims.registry import name_of

ROOT = Path(__file__).resolve().parents[2]
PRIVATE_MODULE = re.compile(r"\._(?!_)|^tensorflow\.(python|core|compiler|lite\.python)\b|^(tf_)?keras\.src\b")
ALLOWED = re.compile("_asdict|_exit")  # a named tuple's method and os._exit are public despite their names


def own_members(nodes):
    """The methods that a file defines, and the attributes that it sets on `self`. It may use them on any instance."""
    for node in nodes:
        match node:
            case ast.ClassDef(body=body):
                yield from (member.name for member in body if isinstance(member, ast.FunctionDef))
            case ast.Attribute(value=ast.Name("self"), ctx=ast.Store()):
                yield node.attr


def private_uses(source):
    nodes = list(ast.walk(ast.parse(source)))
    own = set(own_members(nodes))
    for node in nodes:
        match node:
            case ast.Import():
                yield from filter(PRIVATE_MODULE.search, (alias.name for alias in node.names))
            case ast.ImportFrom(level=0) if not node.module.startswith("edgebake"):
                yield from filter(PRIVATE_MODULE.search, (f"{node.module}.{alias.name}" for alias in node.names))
            case ast.Attribute(value=ast.Name("self" | "cls")):
                pass
            case ast.Attribute(attr=name) if name in own:
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=name) if re.match("_[^_]", name or ""):
                yield name
            case ast.Call(func=ast.Name("getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(name), *_]):
                yield from re.findall("^_[^_].*", name)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("import ray._private.node", ["ray._private.node"]),
        ("from tensorflow.python import eager", ["tensorflow.python.eager"]),
        ("from onnx.helper import _split, make_node", ["onnx.helper._split"]),
        ("evaluator._dts[0] = getattr(x, '_history'), f(_ip=1)", ["_dts", "_history", "_ip"]),
        ("self._own = x.__class__", []),
        ("self._own = other._own + other._theirs", ["_theirs"]),
    ],
)
def test_the_scan_sees_each_kind_of_use(source, found):
    assert sorted(private_uses(source)) == found


def test_only_shims_touch_private_apis():
    files = [file for top in ("exporters", "patches") for file in (ROOT / top).rglob("*.py")]
    uses = [(file, name) for file in files if file.parent.name != "shims" for name in private_uses(file.read_text())]
    assert [(file, name) for file, name in uses if not ALLOWED.fullmatch(name)] == []


@pytest.mark.parametrize(
    "shim",
    [
        hydra_loader,
        onnx2tf_layers,
        onnxslim_weight_tying,
        ray_dashboard,
        repeatable_pickles,
        tensor_ops,
        tensorflow_freezing,
    ],
)
def test_doctor_warns_once_a_library_drops_what_a_shim_uses(shim, monkeypatch, capsys, tmp_path):
    def is_named():
        doctor.run(argparse.Namespace(cache=str(tmp_path), json=True))
        return any(name_of(shim) in warning for warning in json.loads(capsys.readouterr().out)["warnings"])

    if not doctor.tool_version(shim.LIBRARY):
        pytest.skip(f"{shim.LIBRARY} is not installed")
    assert not is_named()
    monkeypatch.setattr(shim, "source_of", lambda package, file: "")
    assert is_named()


def test_ray_is_patched_only_meanwhile(monkeypatch):
    node = pytest.importorskip("ray._private.node").Node
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "yours")
    original = node.start_api_server
    with ray_dashboard.private_ray():
        assert node.start_api_server is not original
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert (node.start_api_server, os.environ["RAY_USAGE_STATS_ENABLED"]) == (original, "yours")
