"""Finds the targets, sources and consumers: ours by their folder, and other packages' by their entry points."""

import importlib
import pkgutil
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from ..records.errors import InputError, suggest

Kind = Literal["target", "source", "consumer"]
_OURS = {"target": "edgebake.targets", "source": "edgebake.sources", "consumer": "edgebake.targets.consumers"}


@cache
def plugins(kind: Kind) -> dict[str, Any]:
    """A module of ours gives its name to its TARGET, SOURCE or CONSUMER."""
    found = {}
    for entry in _entry_points().select(group=f"edgebake.{kind}s"):
        try:
            found[entry.name] = entry.load()
        except Exception as error:
            raise InputError(
                f"Cannot load the {kind} '{entry.name}' from {entry.value}: {error}. Repair or uninstall its package."
            ) from error
    for module in pkgutil.iter_modules(importlib.import_module(_OURS[kind]).__path__):
        if ours := getattr(importlib.import_module(f"{_OURS[kind]}.{module.name}"), kind.upper(), None):
            found[module.name] = ours
    return dict(sorted(found.items()))


def find(kind: Kind, name: str) -> Any:
    if name not in plugins(kind):
        advice = suggest(name, plugins(kind))
        others = f" The {kind}s are {', '.join(plugins(kind))}." * advice.startswith("Did")
        raise InputError(f"There is no {kind} '{name}'. {advice}{others}")
    return plugins(kind)[name]


def config_folders() -> list[Path]:
    """Ours, then each `conf` beside the module of another package's target or source."""
    entries = [entry for kind in ("targets", "sources") for entry in _entry_points().select(group=f"edgebake.{kind}")]
    modules = [entry.module for entry in entries if entry.name in plugins("target") | plugins("source")]
    beside = [Path(str(importlib.import_module(module).__file__)).with_name("conf") for module in modules]
    ours = Path(importlib.import_module("edgebake.conf").__path__[0])
    return [folder for folder in dict.fromkeys([ours, *beside]) if folder.is_dir()]


_entry_points = cache(metadata.entry_points)
