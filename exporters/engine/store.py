"""The content-addressed store: one folder per key, renamed into place when it is whole."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from ..records.dependencies import Dependency
from ..records.errors import InputError, StageError
from ..records.files import combine_digests, digest_folder, digest_value, plain, read_json, read_record, write_json
from ..records.stage import Ingredients, StageResult, StoredStage
from .graph import KEY
from .locks import lock

_MOST_REMEMBERED = 8


@dataclass(frozen=True)
class Entry:
    folder: Path
    record: StoredStage

    def path(self, name: str) -> Path:
        return self.folder / "files" / name

    def digest(self, name: str) -> str:
        """Of a file, a folder, "." for all that the stage wrote, or KEY for all that it read."""
        files = self.record.files
        if name == ".":
            return combine_digests(files)
        if name == KEY:
            return self.record.key
        if name in files:
            return files[name]
        inside = {file.removeprefix(f"{name}/"): value for file, value in files.items() if file.startswith(f"{name}/")}
        if not inside:
            raise StageError(f"{self.record.name} reported success but did not write {name}.")
        return combine_digests(inside)

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"


@dataclass(frozen=True)
class Usage:
    folder: Path
    stage: str
    size: int
    last_used: float


class Store:
    def __init__(self, cache: Path) -> None:
        self.cache = cache
        self._root = cache / "store-v1"
        self._objects, self._locks, self._work, self._discovered, self._history = (
            self._root / name for name in ("objects", "locks", "work", "discovered", "history")
        )

    @contextlib.contextmanager
    def in_use(self, *, alone: bool = False, on_wait: Callable[[], None] = lambda: None) -> Iterator["Store"]:
        """Builds share the store. Pruning has it alone, and so waits for them."""
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            if not (held := lock(self._root / "lock", shared=not alone, wait=False)):
                on_wait()
                held = lock(self._root / "lock", shared=not alone)
            for folder in (self._objects, self._locks, self._work, self._discovered, self._history):
                folder.mkdir(exist_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self.cannot_write(error) from error
            raise InputError(
                f"Cannot use {self.cache} as the cache: {error.strerror}. Name a writable folder with cache=DIR."
            ) from error
        with held or contextlib.nullcontext():
            yield self

    def cannot_write(self, error: OSError) -> StageError:
        return StageError(
            f"Cannot write to the cache {self.cache}: {error.strerror}. Make room, such as with `edgebake cache prune`."
        )

    def get(self, key: str) -> Entry | None:
        """A damaged entry is a miss."""
        folder = self._objects / key
        try:
            stored = read_json(folder / "record.json")
            seal, record = stored.pop("seal"), msgspec.convert(stored, StoredStage)
            if seal != digest_value(stored) or record.key != key or digest_folder(folder / "files") != record.files:
                return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError):
            return None
        return Entry(folder, record)

    def touch(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):
            os.utime(entry.folder)

    def claim(self, key: str, *, wait: bool = False) -> IO[bytes] | None:
        """The right to build this key, or None while another build has it."""
        return lock(self._locks / key, wait=wait)

    def turn(self, *, alone: bool) -> IO[bytes] | None:
        """The right to run a stage now, or None while a stage that runs alone rules that out."""
        return lock(self._root / "turn", shared=not alone, wait=False)

    def workspace(self, key: str) -> Path:
        for abandoned in self._work.glob(f"{key}-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{key}-", dir=self._work))
        folder.chmod(self._work.stat().st_mode & 0o7777)
        (folder / "files").mkdir()
        return folder

    def put(
        self, workspace: Path, name: str, ingredients: Ingredients, result: StageResult, seconds: float = 0.0
    ) -> Entry:
        if not (files := digest_folder(workspace / "files")):
            raise StageError(f"{name} reported success but wrote nothing.")
        if "single_use" in ingredients:  # so no lookup can arrive at its key
            ingredients = {**ingredients, "outputs": combine_digests(files)}
        key = digest_value(ingredients)
        record = StoredStage(
            name, key, ingredients, files, result.warnings, result.shims, round(seconds, 3), result.trace.ran_users_code
        )
        write_json(workspace / "record.json", plain(record) | {"seal": digest_value(record)})
        folder = self._objects / key
        if existing := self.get(key):
            return existing
        _delete(folder)
        workspace.rename(folder)
        history = self._history / digest_value(name)
        with contextlib.suppress(OSError):  # it only helps `plan` to explain
            history.mkdir(exist_ok=True)
            (history / key).touch()
        return Entry(folder, record)

    def discard(self, entry: Entry) -> None:
        """It becomes a miss. Its files stay for any build that is using them."""
        (entry.folder / "record.json").unlink(missing_ok=True)

    def dependencies(self, key: str) -> list[list[Dependency]]:
        """Of the latest runs with these ingredients, newest first. Another checkout, say, asks other questions."""
        try:
            return read_record(self._discovered / key, list[list[Dependency]])
        except (OSError, ValueError, msgspec.ValidationError):
            return []

    def remember(self, key: str, dependencies: list[Dependency]) -> None:
        if dependencies:
            others = [other for other in self.dependencies(key) if other != dependencies]
            write_json(self._discovered / key, [dependencies, *others][:_MOST_REMEMBERED])

    def earlier_ingredients(self, name: str, most: int = 30) -> Iterator[Ingredients]:
        """Of the latest runs of the stage with this name, newest first."""
        marks = sorted((self._history / digest_value(name)).glob("*"), key=lambda mark: -mark.stat().st_mtime)
        for mark in marks[:most]:
            with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
                yield read_record(self._objects / mark.name / "record.json", StoredStage).ingredients

    def usage(self) -> list[Usage]:
        """Least recently used first."""
        found = []
        for folder in self._objects.glob("*"):
            try:
                stage = str(read_json(folder / "record.json")["name"])
            except (OSError, ValueError, KeyError, TypeError):
                stage = "(damaged)"
            with contextlib.suppress(FileNotFoundError):  # pruned just now
                size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
                found.append(Usage(folder, stage, size, folder.stat().st_mtime))
        return sorted(found, key=lambda usage: usage.last_used)

    def remove(self, doomed: list[Usage]) -> None:
        """Only while the store is in use `alone`. Also clears what killed builds left behind."""
        for folder in (*(usage.folder for usage in doomed), *self._work.iterdir()):
            _delete(folder)
        stale_marks = [mark for mark in self._history.glob("*/*") if not (self._objects / mark.name).exists()]
        for path in (*self._locks.iterdir(), *stale_marks):
            path.unlink()
        if not any(self._objects.iterdir()):
            for path in self._discovered.iterdir():
                path.unlink()


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
