"""Imports go one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
WORK = ["stages", "sources", "graphs", "tflite", "quantization", "devices", "data", "runtimes", "decoding"]
WORK += ["verification", "evaluation"]
ORCHESTRATION = ["cli", "api", "building", "config", "planning", "targets", "consumers", "engine", "cluster"]


def imported_by(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [node.module] if isinstance(node, ast.ImportFrom) else []
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((file.name, name.split(".")[1]) for name in names if name and name.startswith("edgebake."))


def test_patches_import_nothing_else_of_ours():
    assert {package for _, package in imported_by(ROOT / "patches")} == {"patches"}


@pytest.mark.parametrize("package", WORK)
def test_stages_and_their_libraries_know_nothing_of_recipes_or_the_engine(package):
    found = list(imported_by(ROOT / "exporters" / package))

    assert found
    assert [pair for pair in found if pair[1] in ORCHESTRATION] == []


def test_the_engine_knows_no_stage():
    assert [pair for pair in imported_by(ROOT / "exporters/engine") if pair[1] in WORK] == []
