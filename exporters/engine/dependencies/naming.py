"""Turns what a watch noted into dependencies that hold wherever the project lies, as far as that is safe."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ...records.dependencies import Dependency, Kind
from .libraries import as_prefix, is_installed, locate
from .observing import observe
from .tracing import DOWNLOADED, Question

_Answer = tuple[Dependency, str | None]


class Naming:
    def __init__(self, answers: Mapping[Question, str | None], code_folders: Mapping[str, Path], cwd: Path) -> None:
        """`code_folders` are the folders of the inputs that were run as code, by the input's name."""
        self._answers, self._folders, self._cwd = answers, code_folders, cwd
        self._imports_from_cwd = any(
            question[:2] == (Kind.MODULE, str(cwd)) and found for question, found in answers.items()
        )
        self._packages = [place for kind, name, _ in answers if kind is Kind.IMPORT for place in locate(name)]

    def dependencies(self) -> dict[Dependency, str | None]:
        return dict(answer for question, found in self._answers.items() for answer in self._name(question, found))

    def _name(self, question: Question, found: str | None) -> Iterator[_Answer]:
        kind, path, pattern = question.kind, Path(question.subject), question.pattern
        if kind in (Kind.IMPORT, Kind.LIBRARY, Kind.VARIABLE) or not path.is_absolute() or self._stays_put(path):
            yield Dependency(*question), found
        elif kind is Kind.MODULE and path in (self._cwd, *self._folders.values()):  # we put it on the import path
            for beside, folder in {"": self._cwd, **self._folders}.items():
                if folder == path:
                    yield Dependency(kind, ".", pattern, beside), found
        elif holders := [name for name, folder in self._folders.items() if path.is_relative_to(folder)]:
            aliases = (str(path), *([str(path.relative_to(self._cwd))] if path.is_relative_to(self._cwd) else []))
            yield (
                Dependency(kind, str(path.relative_to(self._folders[holders[0]])), pattern, holders[0], aliases),
                found,
            )
        elif self._imports_from_cwd and path.is_relative_to(self._cwd):
            yield Dependency(kind, str(path.relative_to(self._cwd)), pattern, aliases=(str(path),)), found
            yield from self._pinned(self._folders)
        else:  # in a copy of the project, the same code may reach another file
            yield Dependency(*question), found
            yield from self._pinned({"": self._cwd, **self._folders})

    def _stays_put(self, path: Path) -> bool:
        is_download = bool(DOWNLOADED.search(as_prefix(path)))
        return is_installed(path) or is_download or any(map(path.is_relative_to, self._packages))

    def _pinned(self, folders: Mapping[str, Path]) -> Iterator[_Answer]:
        for beside, folder in folders.items():
            yield Dependency(Kind.LOCATION, ".", beside=beside), observe(Kind.LOCATION, str(folder), "", {})
