"""Finds the extras that bring missing tools, and refuses work that needs them. It reads edgebake's own metadata."""

from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from itertools import combinations
from typing import TYPE_CHECKING

from ..records.errors import InputError
from ..records.machine import describe_system
from .code import tool_version

if TYPE_CHECKING:
    from packaging.requirements import Requirement


def missing(tools: Iterable[str]) -> list[str]:
    """Returns those of the distributions that are not installed."""
    return [tool for tool in dict.fromkeys(tools) if tool_version(tool) is None]


def require(needs: Mapping[str, Iterable[str]], otherwise: str = "") -> None:
    """Refuses with one command that installs all that is missing. `needs` has the tools by what needs them."""
    askers: dict[tuple[str, ...], list[str]] = {}
    for asker, tools in needs.items():
        if absent := missing(tools):
            askers.setdefault(tuple(absent), []).append(asker)
    if askers:
        causes = [f"{_listed(who)} {'need' if who[1:] else 'needs'} {_listed(what)}" for what, who in askers.items()]
        remedy = how_to_install(tool for tools in askers for tool in tools)
        raise InputError(f"{'; '.join(causes)}. {remedy} {otherwise}".strip())


def how_to_install(tools: Iterable[str]) -> str:
    """Returns a sentence with the command for the smallest extras that bring these tools."""
    tools, sentences = list(dict.fromkeys(tools)), []
    if extras := smallest_extras(tools):
        sentences.append(f'In your clone of edgebake, run `pip install -c constraints.txt ".[{",".join(extras)}]"`.')
    if absent := [tool for tool in tools if is_for_other_systems(tool)]:
        sentences.append(f"{_listed(absent)} cannot be installed for {describe_system()}. Build on x86-64 Linux.")
    if others := [tool for tool in tools if not smallest_extras([tool]) and tool not in absent]:
        sentences.append(f"Install {_listed(others)}.")
    return " ".join(sentences)


def is_for_other_systems(tool: str) -> bool:
    """Whether an extra would bring this tool, but for its having no release for this system."""
    from packaging.requirements import Requirement

    declared = {Requirement(needed).name for needed in metadata.requires("edgebake") or []}
    return tool in declared - {needed.name for extra in ("", "dev", *extra_names()) for needed in requirements(extra)}


def smallest_extras(tools: Iterable[str]) -> tuple[str, ...]:
    """Returns the extras that bring these tools with the fewest other packages. It passes over a tool in no extra."""
    from packaging.utils import canonicalize_name

    contents = {extra: {canonicalize_name(r.name) for r in requirements(extra)} for extra in extra_names()}

    def brought(extras: Iterable[str]) -> set[str]:
        return {name for extra in extras for name in contents[extra]}

    wanted = {canonicalize_name(tool) for tool in tools} & brought(contents)
    choices = (choice for count in range(len(contents) + 1) for choice in combinations(contents, count))
    return min((choice for choice in choices if wanted <= brought(choice)), key=lambda choice: len(brought(choice)))


@cache
def extra_names() -> list[str]:
    """Returns the extras that are meant for users."""
    return [name for name in metadata.metadata("edgebake").get_all("Provides-Extra", []) if name != "dev"]


@cache
def requirements(extra: str = "") -> list["Requirement"]:
    """Returns what an extra adds on this platform, with the extras that it includes. "" stands for the runtime."""
    from packaging.requirements import Requirement

    found = []
    for needed in map(Requirement, metadata.requires("edgebake") or []):
        is_in_runtime = not needed.marker or needed.marker.evaluate({"extra": ""})
        if not extra:
            found += [needed] * is_in_runtime
        elif not is_in_runtime and needed.marker and needed.marker.evaluate({"extra": extra}):
            included = [other for name in sorted(needed.extras) for other in requirements(name)]
            found += included if needed.name == "edgebake" else [needed]
    return found


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last
