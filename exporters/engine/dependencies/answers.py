"""Puts a stage's questions again, on the caller's side, reading each file and library once."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...records.dependencies import Dependency, Found, Kind, Trace
from ...records.files import digest_file
from .libraries import is_installed, library_digest, locate
from .observing import observe


class Answers:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._files: dict[tuple[str, str], str] = {}  # by path and stamp
        self._libraries: dict[str, str | None] = {}
        importlib.invalidate_caches()

    def now(self, dependencies: Iterable[Dependency], inputs: Mapping[str, Path]) -> Found:
        found: Found = {}
        for dependency in sorted(dependencies):
            answer = self._answer(dependency, dependency.subject(inputs))
            others = {self._answer(dependency, alias) for alias in dependency.aliases} - {answer, None}
            found.setdefault(dependency.kind.value, {})[dependency.label] = "ambiguous" if others else answer
        return found

    def changed(self, trace: Trace, inputs: Mapping[str, Path]) -> list[Dependency]:
        """Those that are no longer as the stage saw them."""
        return [
            dependency
            for dependency, seen in trace.seen
            if observe(dependency.kind, dependency.subject(inputs), dependency.pattern, self._environment) != seen
        ]

    def library(self, module: str) -> str | None:
        if module not in self._libraries:
            self._libraries[module] = library_digest(module)
        return self._libraries[module]

    def is_being_edited(self, module: str) -> bool:
        """Whether a checkout of a library has changed since it was first read."""
        return not all(map(is_installed, locate(module))) and library_digest(module) != self.library(module)

    def _answer(self, dependency: Dependency, subject: str) -> str | None:
        if dependency.kind is Kind.LIBRARY:
            return self.library(subject)
        seen = observe(dependency.kind, subject, dependency.pattern, self._environment)
        if seen is None or dependency.kind is not Kind.FILE:
            return seen
        if (file := (str(Path(subject).absolute()), seen)) not in self._files:
            try:
                self._files[file] = digest_file(Path(subject))
            except OSError:
                return "unreadable"
        return self._files[file]
