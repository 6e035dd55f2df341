"""The user's folder of configs, and their own root config in it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.text import read_text, read_yaml
from ..records.errors import InputError, suggest
from .plugins import config_folders

OUR_ROOT, RECIPE_GROUP = "edgebake", "recipe@_global_"
_SUFFIXES = (".yaml", ".yml")
_is_literal = ContextVar("is_literal", default=False)  # Hydra makes its own UserConfigs, from the folder and the root


@dataclass(frozen=True)
class UserConfigs:
    folder: Path | None = None
    root: str | None = None

    def file_name(self, name: str) -> str:
        if name.endswith(_SUFFIXES) or not self.folder:
            return name
        present = [name + suffix for suffix in _SUFFIXES if (self.folder / (name + suffix)).is_file()]
        if len(present) > 1:
            raise InputError(f"{self.folder} holds both {' and '.join(present)}. Keep one.")
        return present[0] if present else f"{name}.yaml"

    def read(self, path: Path) -> tuple[dict, str]:
        """A file, however their editor saved it, and its text for Hydra to find a header in."""
        values = _keys_of(path)
        if _is_literal.get():
            own = {key: values[key] for key in ("defaults", "hydra") if key in values}
            values = _as_spelled(values, read_yaml(path, literal=True)) | own
        if self.folder and self.root and path == self.folder / self.file_name(self.root):
            values["defaults"] = self._with_our_groups(_defaults_of(values, path))
        return values, read_text(path)

    def _with_our_groups(self, own: list[Any]) -> list[Any]:
        """A root config need not list the groups that it does not use."""
        own = [{_respelled(key): choice for key, choice in e.items()} if isinstance(e, dict) else e for e in own]
        named = set(self._groups_in(own, frozenset({self.root})))
        missing = [entry for entry in _our_defaults() if isinstance(entry, dict) and not named & entry.keys()]
        # A recipe may override any group, and so has to follow them all.
        end = max((n + 1 for n, entry in enumerate(own) if entry != "_self_" and not _overrides(entry)), default=0)
        recipe = [entry for entry in missing if RECIPE_GROUP in entry]
        return [*(entry for entry in missing if entry not in recipe), *own[:end], *recipe, *own[end:]]

    def _groups_in(self, defaults: list[Any], above: frozenset[str | None]) -> Iterator[str]:
        assert self.folder
        for entry in defaults:
            if isinstance(entry, dict) and not _overrides(entry):
                yield from (str(key).split()[-1].lstrip("/") for key in entry)
            elif isinstance(entry, str) and (name := entry.lstrip("/")) not in above and "/" not in name:
                if (file := self.folder / self.file_name(name)).is_file():
                    yield from self._groups_in(_defaults_of(_keys_of(file), file), above | {name})
                elif name == OUR_ROOT:
                    yield from self._groups_in(_our_defaults(), above | {name})


Configs = UserConfigs | str | Path | None  # a folder alone has no root config


def user_configs(folder: Configs, root: str | None = None) -> UserConfigs:
    if isinstance(folder, UserConfigs):
        return folder
    if folder is None:
        if root is not None:
            raise InputError(
                f"--config-name {root} needs --config-dir too. Add --config-dir DIR, where DIR is the folder that "
                "holds that config."
            )
        return UserConfigs()
    configs = UserConfigs(place := Path(folder).expanduser().absolute(), root)
    if not place.is_dir():
        raise InputError(
            f"--config-dir {folder} is not a folder. Give the folder of your configs, which holds your recipes as "
            "recipe/NAME.yaml."
        )
    if root is not None and not (place / configs.file_name(root)).is_file():
        present = [file.stem for file in place.iterdir() if file.suffix in _SUFFIXES]
        raise InputError(f"{place} has no config '{root}'. {suggest(root, present) if present else 'Write one there.'}")
    return configs


@contextlib.contextmanager
def read_literally() -> Iterator[None]:
    """Meanwhile, the numbers and truth values in the user's files are read as the text that spells them."""
    token = _is_literal.set(True)
    try:
        yield
    finally:
        _is_literal.reset(token)


def _as_spelled(value: Any, text: Any) -> Any:
    if isinstance(value, dict) and isinstance(text, dict):
        names = text if len(text) == len(value) and "<<" not in text else value  # a merge brings in other keys
        return {name: _as_spelled(item, text.get(name)) for name, item in zip(names, value.values(), strict=True)}
    if isinstance(value, list) and isinstance(text, list):
        return list(map(_as_spelled, value, text))
    return text if isinstance(value, int | float) and isinstance(text, str) else value


def _keys_of(path: Path) -> dict:
    if not isinstance(values := read_yaml(path), dict | None):
        raise InputError(f"{path} holds no keys. Write a recipe as `key: value` lines.")
    return values or {}


def _defaults_of(values: dict, path: Path) -> list[Any]:
    if not isinstance(defaults := values.get("defaults") or [], list):
        raise InputError(f"{path}: `defaults` takes a list. Start each of its lines with a dash.")
    return defaults


def _our_defaults() -> list[Any]:
    return read_yaml(config_folders()[0] / f"{OUR_ROOT}.yaml")["defaults"]


def _overrides(entry: Any) -> bool:
    return isinstance(entry, dict) and any(str(key).startswith("override ") for key in entry)


def _respelled(key: Any) -> Any:
    """A recipe's keys stand at the top."""
    return f"{key}@_global_" if str(key).split()[-1].lstrip("/") == "recipe" else key
