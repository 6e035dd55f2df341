"""Gathers a function, and all that it needs from edgebake's modules, into the text of one file."""

import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import resolve_name

from .folding import Facts, folded

_ALLOWED = {*sys.stdlib_module_names, "numpy", "PIL"}
# The short names exist in every Pillow, and the enums only from 9.1.
_PILLOW_ENUMS = {r"Image\.(?:Resampling|Transform)\.": "Image.", r"Image\.Resampling\[(.*?)\]": r"getattr(Image, \1)"}


@dataclass
class Flattened:
    cases: Sequence[Facts]
    imports: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by what precedes the names
    sources: dict[str, tuple[str, int, str]] = field(default_factory=dict)  # by name: its module, line and text

    def add(self, module: str, name: str) -> None:
        """It raises for what the file could not hold, which the tests find before a user does."""
        match node := _top_level(module).get(name):
            case None:
                pass  # a builtin
            case ast.ImportFrom(origin, _, level) if level:
                self.add(resolve_name("." * level + (origin or ""), module.rpartition(".")[0]), name)
            case ast.Import(names) | ast.ImportFrom(_, names):
                alias = next(alias for alias in names if (alias.asname or alias.name.partition(".")[0]) == name)
                origin = getattr(node, "module", None)
                assert (origin or alias.name).partition(".")[0] in _ALLOWED, f"{module} needs {ast.unparse(node)}"
                self.imports[f"from {origin} import" if origin else f"import {ast.unparse(alias)}"].add(name)
            case ast.stmt() if name in self.sources:
                assert self.sources[name][0] == module, f"{module} and {self.sources[name][0]} both define {name}"
            case ast.stmt():
                first = min(part.lineno for part in (node, *getattr(node, "decorator_list", [])))
                text = folded("".join(_lines(module)[first - 1 : node.end_lineno]), self.cases)
                self.sources[name] = module, first, text
                for needed in dict.fromkeys(_free_names(ast.parse(text))):
                    self.add(module, needed)

    def import_lines(self) -> str:
        def line(start: str) -> str:
            return f"{start} {', '.join(sorted(self.imports[start]))}\n" if start.startswith("from") else f"{start}\n"

        ordered = sorted(self.imports, key=lambda start: (start.startswith("from"), start))
        standard = [start for start in ordered if start.split()[1].partition(".")[0] in sys.stdlib_module_names]
        return "".join([*map(line, standard), "\n", *(line(start) for start in ordered if start not in standard)])

    def code(self, *modules: str) -> str:
        """Of the modules whose names start with one of these, in that order."""
        parts = [part for start in modules for part in sorted(self.sources.values()) if part[0].startswith(start)]
        text = "\n\n".join(source for _, _, source in parts)
        for pattern, replacement in _PILLOW_ENUMS.items():
            text = re.sub(pattern, replacement, text)
        return re.sub(r"(?m)^(\w+ = .*\n)\n\n(?=\w+ = )", r"\1", text)


@cache
def _lines(module: str) -> list[str]:
    return inspect.getsource(import_module(module)).splitlines(keepends=True)


@cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in ast.parse("".join(_lines(module))).body:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                found[name] = node
            case ast.Import(names) | ast.ImportFrom(_, names):
                found |= {alias.asname or alias.name.partition(".")[0]: node for alias in names}
    return found


def _free_names(tree: ast.Module) -> Iterator[str]:
    nodes = list(ast.walk(tree))
    annotations = {part for node in nodes if isinstance(node, ast.AnnAssign) for part in ast.walk(node.annotation)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in annotations]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return (name.id for name in names if name.id not in own)
