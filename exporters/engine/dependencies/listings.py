"""A stand-in for os.scandir that tells when an entry is asked for its size or times, which no audit event does."""

import os
from collections.abc import Callable
from typing import Any, Self


class _Entry:
    def __init__(self, entry: os.DirEntry[Any], on_stat: Callable[[Any], None]) -> None:
        self._entry, self._on_stat = entry, on_stat

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return os.DirEntry  # for isinstance: it cannot be a base class

    def __getattr__(self, name: str) -> Any:
        if name in ("stat", "inode"):
            self._on_stat(self._entry.path)
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self._entry.path


class Listing:
    """What os.scandir returns. `on_stat` gets an entry's path."""

    def __init__(self, entries: Any, on_stat: Callable[[Any], None]) -> None:
        self._entries, self._on_stat, self.close = entries, on_stat, entries.close

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Entry:
        return _Entry(next(self._entries), self._on_stat)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
