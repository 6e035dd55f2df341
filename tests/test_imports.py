"""Imports go one way: down the table of packages in the architecture page."""

import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

from edgebake.config.plugins import plugins

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"exporters": "edgebake", "patches": "edgebake.patches"}


def imports(folder):
    """Each file, with each module of ours that it imports, in a function or for its annotations too."""
    for file in (ROOT / folder).rglob("*.py"):
        package = ".".join([PACKAGES[folder], *file.relative_to(ROOT / folder).parts[:-1]])
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                names = [resolve_name("." * node.level + (node.module or ""), package)]
            yield from ((file, name.split(".")[1:]) for name in names if name.startswith("edgebake."))


def package_of(file):
    return file.relative_to(ROOT / "exporters").parts[0].removesuffix(".py")


def test_a_package_imports_only_those_listed_after_it():
    table = (ROOT / "docs/architecture.md").read_text().partition("| Package |")[2].partition("\n\n")[0]
    order = ["__main__", "__init__", "plugin", *re.findall(r"^\| `(\w+)`", table, re.MULTILINE)]
    assert {package_of(file) for file in (ROOT / "exporters").rglob("*.py")} | {"patches"} == set(order)

    pairs = {(package_of(file), module[0]) for file, module in imports("exporters")}
    assert [pair for pair in sorted(pairs) if order.index(pair[0]) > order.index(pair[1])] == []
    assert {module[0] for _, module in imports("patches")} == {"patches"}


def test_every_import_can_be_followed_in_the_checkout():
    stems = {ROOT.joinpath("exporters" * (module[0] != "patches"), *module) for _, module in imports("exporters")}
    assert [stem for stem in stems if not stem.is_dir() and not stem.with_suffix(".py").is_file()] == []


def test_the_checkout_has_no_link_since_git_on_windows_makes_a_text_file_of_one():
    folders = ("conf", "docs", "exporters", "patches", "tests", "tools")
    assert [path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_symlink()] == []


def test_the_planner_knows_no_plugin_by_name():
    names = {*plugins("target"), *plugins("source"), *plugins("consumer")} - {"tflite"}  # which is a format too
    trees = [ast.parse(file.read_text()) for file in (ROOT / "exporters/planner").glob("*.py")]
    comparisons = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Compare | ast.Subscript)]
    assert not names & {n.value for node in comparisons for n in ast.walk(node) if isinstance(n, ast.Constant)}


def test_no_slice_imports_a_framework_before_its_stages_run():
    code = (
        "import sys, edgebake.plugin; from edgebake.config.plugins import plugins\n"
        "[plugins(kind) for kind in ('target', 'source', 'consumer')]\n"
        "print(sorted({'numpy', 'torch', 'onnx', 'tensorflow', 'hydra', 'PIL'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_command_plans_and_lands_a_build_without_numpy_hydra_or_other_sources():
    code = (
        "import sys, edgebake.cli.build; from edgebake.config.schema import schema; schema('onnx')\n"
        "print(sorted({'numpy', 'hydra', 'edgebake.sources.timm'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
