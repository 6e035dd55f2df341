"""Stand-ins for os.scandir and for the glob functions, which tell what no audit event does."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

_thread = threading.local()


def is_searching() -> bool:
    """Whether a glob is at work in this thread. Its pattern is noted, so the folders that it looks at need not be."""
    return getattr(_thread, "is_searching", False)


def marked_as_search(search: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Wraps a function that yields the matches of a pattern, so that `is_searching` holds while it works."""

    def each(matches: Iterator[Any]) -> Iterator[Any]:
        while (match := _searching(next, matches, None)) is not None:
            yield match

    @functools.wraps(search)
    def marked(*args: Any, **kwargs: Any) -> Iterator[Any]:
        if kwargs.get("case_sensitive") is not None or kwargs.get("recurse_symlinks"):
            return search(*args, **kwargs)  # it finds other files than its pattern says, so its folders count
        return each(_searching(search, *args, **kwargs))

    return marked


def _searching(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before, _thread.is_searching = is_searching(), True
    try:
        return function(*args, **kwargs)
    finally:
        _thread.is_searching = before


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
    """What os.scandir returns. `on_stat` gets the path of an entry that is asked for its size or times."""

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
