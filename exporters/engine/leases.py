"""Which keys the running builds use, so that one build can make room in a store while others go on."""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .locks import lock

_KEYS = ".keys"


class Leases:
    """A build lists its keys in one file, which counts for as long as the build holds the lock beside it.

    They are two files because Windows lets nobody else read a locked one.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._held = contextlib.ExitStack()
        self._listed: set[str] = set()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """No other build takes up a key meanwhile."""
        with lock(self._folder.with_suffix(".lock")) or contextlib.nullcontext():
            yield

    def begin(self) -> None:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / uuid.uuid4().hex
        with self.frozen():
            self._held.callback(_remove, path)
            self._held.enter_context(lock(path) or contextlib.nullcontext())
            self._file = self._held.enter_context(path.with_suffix(_KEYS).open("ab", buffering=0))

    def end(self) -> None:
        self._file, self._listed = None, set()
        with contextlib.suppress(OSError), self._held, self.frozen():
            self._held.close()

    def take(self, key: str) -> None:
        """Before the first look at what the key names: that is then either gone already, or it stays."""
        if self._file and key not in self._listed:
            self._listed.add(key)
            # A full disk is reported by the stage that meets it.
            with contextlib.suppress(OSError), self.frozen():
                self._file.write(f"{key}\n".encode())

    def taken(self) -> set[str]:
        """Only while `frozen`."""
        keys = set()
        for path in {path.with_suffix("") for path in self._folder.iterdir()}:
            with contextlib.suppress(FileNotFoundError):  # its build ended just now
                if abandoned := lock(path, wait=False):
                    abandoned.close()
                    _remove(path)
                else:
                    keys |= set(path.with_suffix(_KEYS).read_text("ascii").split())
        return keys


def _remove(lease: Path) -> None:
    for path in (lease.with_suffix(_KEYS), lease):
        path.unlink(missing_ok=True)
