"""Results in a JSON file, so that a benchmark can be run in parts, side by side, or taken up again."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from edgebake.engine.locks import lock
from edgebake.records.files import read_json, write_json

_Result = TypeVar("_Result")


class Results(Generic[_Result]):
    def __init__(self, file: Path, kind: type[_Result]) -> None:
        self._file, self._kind = file, kind

    def read(self) -> dict[str, _Result]:
        stored: dict[str, Any] = read_json(self._file) if self._file.is_file() else {}
        return {key: msgspec.convert(value, self._kind) for key, value in stored.items()}

    def keep(self, key: str, result: _Result) -> None:
        with lock(self._file.with_suffix(".lock")) or contextlib.nullcontext():
            write_json(self._file, self.read() | {key: result})


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *others])
