"""Reads what rknn-toolkit2 prints while it compiles, since it returns nothing but success or failure."""

import re
from typing import NamedTuple

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TABLE = "Network Layer Information Table"
_LAYER = re.compile(r"\] \d+ +(\w+) +\w+ +(NPU|CPU|GPU) .*? \1:(.*?) *$", re.MULTILINE)
_NO_KERNEL = re.compile(r"No lowering found for: (.*), node type = (\w+)")
_BROKEN_RULE = re.compile(r"disable_rules=\['(\w+)'\]")
_WITHOUT_WORK = ("InputOperator", "OutputOperator", "Reshape")  # they can outnumber a small model's layers


class Layer(NamedTuple):
    kind: str
    name: str
    is_on_npu: bool


def without_colours(log: str) -> str:
    return _COLOUR.sub("", log)


def layers(log: str) -> list[Layer]:
    """Returns the layers of the compiled model that compute or move something."""
    rows = _LAYER.findall(log.rpartition(_TABLE)[2])
    return [Layer(kind, name, place == "NPU") for kind, place, name in rows if kind not in _WITHOUT_WORK]


def without_kernel(log: str) -> list[Layer]:
    """Returns the layers that it compiled as custom ops, which the board's runtime has to be given code for."""
    return [Layer(kind, name, False) for name, kind in dict.fromkeys(_NO_KERNEL.findall(log))]


def broken_rule(log: str) -> str | None:
    """Returns the name of the graph rewrite that it crashed in, if it says so."""
    return found[1] if (found := _BROKEN_RULE.search(log)) else None


def errors(log: str) -> str:
    """Returns its distinct error messages, and its last line."""
    lines = [line.strip() for line in without_colours(log).splitlines() if line.strip()]
    said = [line for line in lines[:-1] if line.startswith("E ") and not re.search("Traceback|toolkit2 version", line)]
    return "\n".join(line[:300] for line in dict.fromkeys([*said[-5:], *lines[-1:]])) or "(it printed nothing)"
