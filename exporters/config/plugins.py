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
    """Returns all of this kind by name, and so imports them all."""
    names = sorted({*_theirs(kind), *_our_modules(kind)})
    return {name: found for name in names if (found := _named(kind, name))}


def find(kind: Kind, name: str) -> Any:
    """Returns one, without importing the rest of ours."""
    if not (found := _named(kind, name)):
        advice = suggest(name, plugins(kind))
        others = f" The {kind}s are {', '.join(plugins(kind))}." * advice.startswith("Did")
        raise InputError(f"There is no {kind} '{name}'. {advice}{others}")
    return found


def settings_modules(kind: Kind) -> dict[str, list[str]]:
    """Returns, by name, the modules that a plugin's settings may come from. It imports none of ours."""
    modules = {name: [module] for name, module in _our_modules(kind).items()}
    for name, plugin in _theirs(kind).items():
        modules.setdefault(name, []).extend([plugin.settings.__module__] if plugin.settings else [])
    return modules


def _named(kind: Kind, name: str) -> Any:
    """A module of ours gives its name to its TARGET, SOURCE or CONSUMER."""
    theirs, module = _theirs(kind).get(name), _our_modules(kind).get(name)
    return getattr(importlib.import_module(module), kind.upper(), theirs) if module else theirs


@cache
def _our_modules(kind: Kind) -> dict[str, str]:
    package = importlib.import_module(_OURS[kind])
    return {module.name: f"{_OURS[kind]}.{module.name}" for module in pkgutil.iter_modules(package.__path__)}


@cache
def _theirs(kind: Kind) -> dict[str, Any]:
    found = {}
    for entry in _entry_points().select(group=f"edgebake.{kind}s"):
        try:
            found[entry.name] = entry.load()
        except Exception as error:
            raise InputError(
                f"Cannot load the {kind} '{entry.name}' from {entry.value}: {error}. Repair or uninstall its package."
            ) from error
    return found


def config_folders() -> list[Path]:
    """Ours, then each `conf` beside the module of another package's target or source."""
    entries = [entry for kind in ("targets", "sources") for entry in _entry_points().select(group=f"edgebake.{kind}")]
    modules = [entry.module for entry in entries if entry.name in _theirs("target") | _theirs("source")]
    beside = [Path(str(importlib.import_module(module).__file__)).with_name("conf") for module in modules]
    ours = Path(importlib.import_module("edgebake.conf").__path__[0])
    return [folder for folder in dict.fromkeys([ours, *beside]) if folder.is_dir()]


_entry_points = cache(metadata.entry_points)
