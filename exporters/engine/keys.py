"""Cache keys, and the ingredients that explain them."""

import contextlib
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..records.dependencies import Dependency, Trace
from ..records.errors import InputError
from ..records.files import digest_path, digest_value, files_below
from ..records.machine import usable_cores
from ..records.stage import Ingredients
from .code import stage_code, tool_version
from .dependencies.answers import Answers
from .dependencies.libraries import module_of
from .dependencies.observing import stamp
from .graph import Node, Output, node_order
from .pool import worker_environment
from .store import Entry, Store

_FILES_FOR_A_THREAD, _MOST_THREADS = 16, 4


class Keys:
    """Finds the store entry of a node, reading each of the user's files once."""

    def __init__(self, store: Store) -> None:
        self._store, self._answers = store, Answers(worker_environment())
        self._files: dict[Path, tuple[str, tuple[int, ...]]] = {}

    def ingredients(self, node: Node, done: Mapping[Node, Entry]) -> Ingredients:
        self._digest_side_by_side(node.files.values())
        inputs = {
            name: done[source.node].digest(source.name) if isinstance(source, Output) else self._digest(source)
            for name, source in node.inputs.items()
        }
        tools = {tool: tool_version(tool) for tool in ("numpy", *node.stage.tools)}
        ingredients: Ingredients = {
            "code": stage_code(node.stage.function, node.stage.modules),
            "tools": tools,
            "installations": {tool: self._answers.library(module_of(tool)) for tool in tools},
            "params": node.stage.params,
            "inputs": inputs,
            "order": node_order(node.inputs, node.stage.params),
        }
        reasons = [done[parent].record.ingredients.get("single_use") for parent in node.keyed_parents]
        reason = "it runs in every build" if node.afresh else next(filter(None, reasons), None)
        return {**ingredients, "single_use": reason} if reason else ingredients

    def read_ahead(self, node: Node) -> None:
        """Works out, for `ingredients` to use later, all that depends on no other node."""
        self.ingredients(replace(node, inputs=dict(node.files)), {})

    def completed(self, node: Node, ingredients: Ingredients, dependencies: list[Dependency]) -> Ingredients:
        """Adds what a run of the stage depended on, as it is now."""
        return {**ingredients, "found": self._answers.now(dependencies, node.files)} if dependencies else ingredients

    def find(self, node: Node, ingredients: Ingredients) -> tuple[Ingredients, Entry | None]:
        """Without an entry, the ingredients are completed with what the latest run depended on."""
        tried = []
        for dependencies in [*self._store.dependencies(digest_value(ingredients)), []]:
            tried.append(self.completed(node, ingredients, dependencies))
            if entry := self._store.get(digest_value(tried[-1])):
                return tried[-1], entry
        return tried[0], None

    def changed(self, node: Node, trace: Trace) -> list[Dependency]:
        return self._answers.changed(trace, node.files)

    def require_unchanged(self, node: Node) -> None:
        """A file that changed while its stage ran would put a result under the wrong key."""
        changed = [
            *(path for path in node.files.values() if not path.exists() or _stamp(path) != self._files[path][1]),
            *(tool for tool in node.stage.tools if self._answers.is_being_edited(module_of(tool))),
        ]
        if changed:
            raise InputError(f"{changed[0]} changed during the build. Run the build again.")

    def _digest_side_by_side(self, paths: Iterable[Path]) -> None:
        """Reads a set of samples on several cores. A file that cannot be read fails when it is asked for."""

        def digest_each(own: list[Path]) -> None:
            with contextlib.suppress(InputError):
                for path in own:
                    self._digest(path)

        unread = list(dict.fromkeys(path for path in paths if path not in self._files))
        if len(unread) >= 2 * _FILES_FOR_A_THREAD:
            count = min(usable_cores(), len(unread) // _FILES_FOR_A_THREAD, _MOST_THREADS)
            threads = [threading.Thread(target=digest_each, args=[unread[n::count]], daemon=True) for n in range(count)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()

    def _digest(self, path: Path) -> str:
        if path not in self._files:
            try:
                before = _stamp(path)
                self._files[path] = digest_path(path), before
            except OSError as error:
                raise InputError(
                    f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
                ) from error
        return self._files[path][0]


def differences(old: Ingredients, new: Ingredients) -> list[str]:
    nouns = {
        "inputs": "input",
        "params": "setting",
        "tools": "tool",
        "installations": "the installation of",
        "code": "",
    }
    sections = [(noun, old.get(section, {}), new.get(section, {})) for section, noun in nouns.items()]
    # What a stage depends on is not known until it has run.
    sections[1:1] = [(kind, old.get("found", {}).get(kind, {}), now) for kind, now in new.get("found", {}).items()]
    changes = []
    for noun, *sides in sections:
        before, now = map(_flatten, sides)
        for name in sorted(before.keys() | now.keys()):
            is_upgrade = noun == nouns["installations"] and old["tools"].get(name) != new["tools"].get(name)
            if before.get(name) == now.get(name) or is_upgrade:
                continue
            if noun == nouns["code"]:
                changes.append("edgebake's code changed")
            elif noun in (nouns["params"], nouns["tools"]):
                changes.append(f"{noun} {name}: {before.get(name)} -> {now.get(name)}")
            else:
                verb = "is gone" if not now.get(name) else "changed" if before.get(name) else "is new"
                changes.append(f"{noun} {name} {verb}")
    if not changes and (reason := old.get("single_use")):
        return [f"it is not cached: {reason}"]
    if not changes and old.get("order") != new.get("order"):
        return ["its inputs or settings are in another order"]
    return changes


def _flatten(values: Any, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in values.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _stamp(path: Path) -> tuple[int, ...]:
    files = files_below(path).values() if path.is_dir() else [path]
    return tuple(number for file in files for number in stamp(file.stat()))
