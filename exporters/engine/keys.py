"""Cache keys, and the ingredients that explain them."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..records.errors import InputError
from ..records.files import digest_path, digest_value
from ..records.stage import Ingredients
from .code import stage_code, tool_version
from .graph import Node, Output, node_order
from .store import Entry, Store


class Keys:
    """Finds the store entry of a node, reading each of the user's files once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._files: dict[Path, tuple[str, tuple[int, ...]]] = {}

    def ingredients(self, node: Node, done: Mapping[Node, Entry]) -> Ingredients:
        inputs = {
            name: done[source.node].digest(source.name) if isinstance(source, Output) else self._digest(source)
            for name, source in node.inputs.items()
        }
        tools = {tool: tool_version(tool) for tool in ("numpy", *node.stage.tools)}
        return {
            "code": stage_code(node.stage.function, node.stage.modules),
            "tools": tools,
            "params": node.stage.params,
            "inputs": inputs,
            "order": node_order(node.inputs, node.stage.params),
        }

    def with_discovered(self, node: Node, ingredients: Ingredients, names: list[str]) -> Ingredients:
        """Adds the files that a run of the stage said it depends on, as they are now."""
        if not names:
            return ingredients
        paths = {name: _locate(name, node) for name in names}
        return {**ingredients, "files": {name: self._digest(p) if p.is_file() else None for name, p in paths.items()}}

    def find(self, node: Node, ingredients: Ingredients) -> tuple[Ingredients, Entry | None]:
        discovered = self._store.discovered(digest_value(ingredients))
        complete = self.with_discovered(node, ingredients, discovered)
        return complete, self._store.get(digest_value(complete))

    def edited_since(self, node: Node, names: list[str], start: float) -> bool:
        """Whether a discovered file may no longer be what the stage read. If so, it is read afresh."""
        edited = False
        for path in (path for name in names if (path := _locate(name, node)).is_file()):
            if path in self._files:
                stale = _stamp(path) != self._files[path][1]
            else:  # other files may be the stage's own downloads
                stale = path.suffix == ".py" and start < path.stat().st_mtime <= time.time()
            if stale and path not in node.inputs.values():
                self._files.pop(path, None)
                edited = True
        return edited

    def require_unchanged(self, node: Node) -> None:
        """A file that changed while its stage ran would put a result under the wrong key."""
        for source in node.inputs.values():
            if isinstance(source, Path) and (not source.exists() or _stamp(source) != self._files[source][1]):
                raise InputError(f"{source} changed during the build. Run the build again.")

    def _digest(self, path: Path) -> str:
        if path not in self._files:
            try:
                stamp = _stamp(path)
                self._files[path] = digest_path(path), stamp
            except OSError as error:
                raise InputError(
                    f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
                ) from error
        return self._files[path][0]


def differences(old: Ingredients, new: Ingredients) -> list[str]:
    changes = []
    for section, noun in {"inputs": "input", "files": "file", "params": "setting", "tools": "tool", "code": ""}.items():
        before, now = _flatten(old.get(section, {})), _flatten(new.get(section, {}))
        if section == "files" and not now:
            continue  # not known until the stage has run
        for name in sorted(before.keys() | now.keys()):
            if before.get(name) == now.get(name):
                continue
            if section == "code":
                changes.append("edgebake's code changed")
            elif section in ("params", "tools"):
                changes.append(f"{noun} {name}: {before.get(name)} -> {now.get(name)}")
            else:
                verb = "changed" if name in before and name in now else "is new" if name in now else "is gone"
                changes.append(f"{noun} {name} {verb}")
    if not changes and old.get("order") != new.get("order"):
        return ["its inputs or settings are in another order"]
    return changes


def _flatten(values: Any, prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in values.items():
        flat |= _flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _locate(name: str, node: Node) -> Path:
    input_name, _, relative = name.partition(":")
    anchor = node.inputs.get(input_name)
    return anchor.parent / relative if isinstance(anchor, Path) and relative else Path(name).absolute()


def _stamp(path: Path) -> tuple[int, ...]:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return tuple(n for status in map(Path.stat, files) for n in (status.st_size, status.st_mtime_ns, status.st_ino))
