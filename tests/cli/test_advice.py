"""Every key, value, command and flag that a message names has to exist."""

import argparse
import ast
import importlib
import re
from collections import defaultdict
from dataclasses import fields
from itertools import zip_longest
from pathlib import Path

import pytest

from edgebake.cli.main import COMMANDS
from edgebake.config.compose import compose
from edgebake.config.descriptions import descriptions
from edgebake.config.overrides import GROUPS
from edgebake.config.schema import schema

SOURCE = Path(__file__).parents[2] / "exporters"
PACKAGES = ("cli", "evaluation", "records", "workflows")
COMPUTED = "§"  # stands for each field of an f-string
TOP_KEYS = "|".join({*GROUPS, *(field.name for field in fields(schema(None)))})
KEY = rf"(?<![\w./{COMPUTED}-])(?:{TOP_KEYS})"
FILE_SUFFIXES = ("json", "onnx", "tflite", "bin", "log", "yaml", "npy", "py", "h", "rknn")


def texts_in(file):
    """Yields the strings of a file, without its docstrings."""
    pending = [ast.parse(file.read_text("utf-8"))]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else COMPUTED for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            pending += ast.iter_child_nodes(node)


@pytest.fixture(scope="module")
def texts():
    return [text for package in PACKAGES for file in (SOURCE / package).rglob("*.py") for text in texts_in(file)]


def found_in(texts, pattern):
    return sorted({match for text in texts for match in re.findall(pattern, text)})


def test_every_key_exists(texts):
    known = [re.escape(key).replace("NAME", r"\w+") for key in descriptions()]
    maps = [r"gate\.(min|max)\.\w+", r"eval\.metrics\.\w+"]  # whose entries the user names
    named = found_in([text for text in texts if " " in text or "=" in text], rf"{KEY}(?:\.\w+)+(?![\w.]*{COMPUTED})")
    named = [key for key in named if key.rpartition(".")[2] not in FILE_SUFFIXES]

    def exists(key):
        return any(re.fullmatch(own, key) or own.startswith(re.escape(f"{key}.")) for own in (*known, *maps))

    assert len(named) > 40 and [key for key in named if not exists(key)] == []


def test_every_recommended_value_is_accepted(texts):
    overrides = [word.rstrip(".,;") for word in found_in(texts, rf"{KEY}(?:\.\w+)*=[^\s`]+")]
    literal = {word for word in overrides if not re.search(rf"[A-Z{COMPUTED}]|=$|=[.\\]", word)}
    assert len(literal) > 20
    by_key = defaultdict(list)
    for word in sorted(literal):
        if not word.startswith(("recipe=", "model=")):  # those would replace the model that the others go with
            by_key[word.partition("=")[0]].append(word)
    for words in zip_longest(*by_key.values()):  # composing is slow, so each takes one value of every key
        compose(["model=torch", "model.factory=net.py:Net", *filter(None, words)])


def test_every_command_and_flag_exists(texts):
    flags = set()
    for command in COMMANDS:
        importlib.import_module(f"edgebake.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
        flags |= set(re.findall(r"--[\w-]+", parser.format_help()))
    program = (SOURCE / "workflows/handoff/program.py").read_text("utf-8")
    flags |= {"--version", *re.findall(r'add_argument\(\s*"(--[\w-]+)"', program)}
    messages = [text for text in texts if " " in text]

    assert set(found_in(messages, r"(?<![\w-])--[a-z][\w-]*")) <= flags
    assert set(found_in(messages, r"(?:^|`|: )edgebake ([a-z]+)(?:`|$| \S*[=.]\S*$)")) <= set(COMMANDS)
