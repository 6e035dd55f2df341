"""Imports go one way: down the table of packages in the architecture page."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def imported_by(folder):
    """Each file, with each package of ours that it imports when it runs."""
    for file in folder.rglob("*.py"):
        tree = ast.parse(file.read_text())
        tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")]
        for node in ast.walk(tree):
            names = [node.module] if isinstance(node, ast.ImportFrom) else []
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((file, name.split(".")[1]) for name in names if name and name.startswith("edgebake."))


def layers():
    table = (ROOT / "docs/architecture.md").read_text().partition("| Package | Job |")[2].partition("\n\n")[0]
    return [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]


def package_of(file):
    return file.relative_to(ROOT / "exporters").parts[0].removesuffix(".py")


def test_patches_import_nothing_else_of_ours():
    assert {package for _, package in imported_by(ROOT / "patches")} == {"patches"}


def test_a_package_imports_only_those_listed_after_it():
    order = ["__main__", "__init__", *layers(), "patches", "conf"]
    assert {package_of(file) for file in (ROOT / "exporters").rglob("*.py")} == set(order[:-2])

    imports = {(package_of(file), package) for file, package in imported_by(ROOT / "exporters")}
    assert [pair for pair in sorted(imports) if order.index(pair[0]) > order.index(pair[1])] == []


def test_the_engine_knows_no_stage():
    shared = layers()[layers().index("job") :]
    assert {package for _, package in imported_by(ROOT / "exporters/engine")} <= {"engine", "patches", *shared}
