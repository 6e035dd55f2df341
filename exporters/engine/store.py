"""The content-addressed store: one folder per key, renamed into place when it is whole."""

import contextlib
import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from ..records.dependencies import Dependency
from ..records.errors import InputError, StageError
from ..records.files import (
    combine_digests,
    digest_folder,
    digest_value,
    move,
    plain,
    read_json,
    read_record,
    write_json,
)
from ..records.stage import Ingredients, StageResult, StoredStage
from .graph import KEY
from .intactness import RECORD, is_intact, large_files_are_intact, stamp
from .leases import Leases
from .locations import require_room_for_paths
from .locks import lock
from .space import room, share

_MOST_REMEMBERED = 8
_SHORT_KEY = 16  # digits of it name a workspace, where converters write long paths and Windows limits their length
_BOOKKEEPING_BYTES = 2**13  # allowed for a folder, and for what an entry adds outside its own


class Entry(Struct, frozen=True):
    folder: Path
    record: StoredStage

    def path(self, name: str) -> Path:
        return self.folder / "files" / name.removesuffix("?")

    def digest(self, name: str) -> str:
        """Of a file, a folder, "." for all that the stage wrote, or KEY for all that it read.

        A name that ends in ? may be absent.
        """
        files, may_be_absent, name = self.record.files, name.endswith("?"), name.removesuffix("?")
        if name == ".":
            return combine_digests(files)
        if name == KEY:
            return self.record.key
        if name in files:
            return files[name]
        inside = {file.removeprefix(f"{name}/"): value for file, value in files.items() if file.startswith(f"{name}/")}
        if not inside and not may_be_absent:
            raise StageError(f"{self.record.name} reported success but did not write {name}.")
        return combine_digests(inside)

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"


class Usage(Struct, frozen=True):
    folder: Path
    size: int  # a file that several entries hold counts for the one that would go last
    last_used: float

    @property
    def stage(self) -> str:
        try:
            return str(read_json(self.folder / RECORD)["name"])
        except (OSError, ValueError, KeyError, TypeError):
            return "(damaged)"


class Store:
    def __init__(self, cache: Path, limit: float | None = None) -> None:
        """With a `limit`, in bytes, it is trimmed to that after use."""
        self.cache, self.limit = cache, limit
        self._root = cache / "store-v1"
        self._folders = [
            self._root / name for name in ("objects", "contents", "locks", "work", "discovered", "history")
        ]
        self._objects, self._contents, self._locks, self._work, self._discovered, self._history = self._folders
        self._leases = Leases(self._root / "leases")
        self._tally = self._root / "size"  # never less than the store's size, so that few builds have to measure it

    @contextlib.contextmanager
    def in_use(self, *, alone: bool = False, on_wait: Callable[[], None] = lambda: None) -> Iterator["Store"]:
        """Builds share the store. Pruning has it alone, and so waits for them."""
        require_room_for_paths(self.cache)
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            if not (held := lock(self._root / "lock", shared=not alone, wait=False)):
                on_wait()
                held = lock(self._root / "lock", shared=not alone)
            for folder in self._folders:
                folder.mkdir(exist_ok=True)
            self._leases.begin()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise self.cannot_write(error) from error
            raise InputError(
                f"Cannot use {self.cache} as the cache: {error.strerror}. Name a writable folder with cache=DIR."
            ) from error
        with held or contextlib.nullcontext():
            try:
                yield self
            finally:
                self._leases.end()
            if self.limit is not None:
                with contextlib.suppress(OSError):  # the build has succeeded, and the next one tries again
                    self._trim(self.limit)

    def cannot_write(self, error: OSError) -> StageError:
        return StageError(
            f"Cannot write to the cache {self.cache}: {error.strerror}. Make room, such as with `edgebake cache prune`."
        )

    def get(self, key: str, *, read_all: bool = False) -> Entry | None:
        """A damaged entry is a miss. Without `read_all`, a large file counts as whole if nothing has touched it."""
        self._leases.take(key)
        folder = self._objects / key
        try:
            stored = read_json(folder / RECORD)
            seal, record = stored.pop("seal"), msgspec.convert(stored, StoredStage)
            if seal != digest_value(stored) or record.key != key or not is_intact(folder, record.files):
                return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError, msgspec.ValidationError):
            return None
        return None if read_all and not large_files_are_intact(folder, record.files) else Entry(folder, record)

    def touch(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):
            os.utime(entry.folder)

    def claim(self, key: str, *, wait: bool = False) -> IO[bytes] | None:
        """The right to build this key, or None while another build has it."""
        self._leases.take(key)
        return lock(self._locks / key, wait=wait)

    def turn(self, *, alone: bool) -> IO[bytes] | None:
        """The right to run a stage now, or None while a stage that runs alone rules that out."""
        return lock(self._root / "turn", shared=not alone, wait=False)

    def workspace(self, key: str) -> Path:
        self._leases.take(key)
        for abandoned in self._work.glob(f"{key[:_SHORT_KEY]}-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{key[:_SHORT_KEY]}-", dir=self._work))
        folder.chmod(self._work.stat().st_mode & 0o7777)
        (folder / "files").mkdir()
        return folder

    def put(
        self,
        workspace: Path,
        name: str,
        ingredients: Ingredients,
        result: StageResult,
        seconds: float = 0.0,
        *,
        shared: bool = True,
    ) -> Entry:
        """A file that is `shared` is one with its equals in other entries, and so its status changes with theirs."""
        if not (files := digest_folder(workspace / "files")):
            raise StageError(f"{name} reported success but wrote nothing.")
        if "single_use" in ingredients:  # so no lookup can arrive at its key
            ingredients = {**ingredients, "outputs": combine_digests(files)}
        key = digest_value(ingredients)
        record = StoredStage(
            name, key, ingredients, files, result.warnings, result.shims, round(seconds, 3), result.trace.ran_users_code
        )
        write_json(workspace / RECORD, plain(record) | {"seal": digest_value(record)})
        folder = self._objects / key
        if existing := self.get(key, read_all=True):
            return existing
        _delete(folder)
        for file, digest in files.items() if shared else ():
            share(workspace / "files" / file, self._contents / digest, workspace / "spare")
        stamp(workspace, files)
        move(workspace, folder)
        self._count(room(folder, set()) + _BOOKKEEPING_BYTES)
        history = self._history / digest_value(name)
        with contextlib.suppress(OSError):  # it only helps `plan` to explain
            history.mkdir(exist_ok=True)
            (history / key).touch()
        return Entry(folder, record)

    def discard(self, entry: Entry) -> None:
        """It becomes a miss. Its files stay for any build that is using them."""
        (entry.folder / RECORD).unlink(missing_ok=True)

    def dependencies(self, key: str) -> list[list[Dependency]]:
        """Of the latest runs with these ingredients, newest first. Another checkout, say, asks other questions."""
        self._leases.take(key)
        try:
            with contextlib.suppress(OSError):
                os.utime(self._discovered / key)
            return read_record(self._discovered / key, list[list[Dependency]])
        except (OSError, ValueError, msgspec.ValidationError):
            return []

    def remember(self, key: str, dependencies: list[Dependency]) -> None:
        if dependencies:
            others = [other for other in self.dependencies(key) if other != dependencies]
            write_json(self._discovered / key, [dependencies, *others][:_MOST_REMEMBERED])
            self._count(room(self._discovered / key, set()))

    def earlier_ingredients(self, name: str, most: int = 30) -> Iterator[Ingredients]:
        """What went into the stored results of the stage with this name, the most recently used first."""
        times = {}
        for mark in (self._history / digest_value(name)).glob("*"):
            with contextlib.suppress(FileNotFoundError):  # pruned just now
                times[mark.name] = (self._objects / mark.name).stat().st_mtime
        for key in sorted(times, key=times.__getitem__, reverse=True)[:most]:
            with contextlib.suppress(OSError, ValueError, msgspec.ValidationError):
                yield read_record(self._objects / key / RECORD, StoredStage).ingredients

    def usage(self) -> list[Usage]:
        """Least recently used first."""
        return self._usage((), set())

    def _usage(self, spared: Collection[str], counted: set[int]) -> list[Usage]:
        """In the order in which they would go, so those with a `spared` key come last."""
        times = {}
        for folder in self._objects.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # pruned just now
                times[folder] = folder.stat().st_mtime
        last_first = sorted(times, key=lambda folder: (folder.name in spared, times[folder]), reverse=True)
        return [Usage(folder, room(folder, counted), times[folder]) for folder in last_first][::-1]

    def remove(self, doomed: list[Usage], spared: Collection[str] = ()) -> None:
        """Also clears what killed builds left behind. Unless we are `alone`, running builds' keys are `spared`."""
        self._tally.unlink(missing_ok=True)
        for usage in doomed:  # in one step, since a build may be looking at it without a lease
            move(usage.folder, self._work / f"gone-{uuid.uuid4().hex}")
        in_use = {key[:_SHORT_KEY] for key in spared}
        for path in (*self._work.iterdir(), *self._locks.iterdir()):
            if path.name[:_SHORT_KEY] not in in_use:
                _delete(path)
        for copy in list(self._contents.iterdir()):
            with contextlib.suppress(FileNotFoundError):
                if copy.stat().st_nlink == 1:
                    copy.unlink()
        left = {folder.name for folder in self._objects.iterdir()}
        for mark in list(self._history.glob("*/*")):
            if mark.name not in left and mark.name not in spared:
                mark.unlink()
        # These are read just before their entries, so they are as old.
        latest = max((usage.last_used for usage in doomed), default=0)
        for path in list(self._discovered.glob("[!.]*")):
            if path.name not in spared and (not left or path.stat().st_mtime < latest):
                path.unlink()

    def _trim(self, limit: float) -> None:
        """What running builds use stays, and they trim in their turn."""
        with self._leases.frozen():
            if (tally := self._tallied()) is not None and tally <= limit:
                return
            spared, counted = self._leases.taken(), set[int]()
            self.remove([], spared)
            usage, doomed = self._usage(spared, counted), []
            size = sum(entry.size for entry in usage) + _BOOKKEEPING_BYTES * len(self._folders)
            size += sum(room(folder, counted) for folder in (self._contents, self._discovered, self._history))
            for entry in usage:
                if size > limit and entry.folder.name not in spared:
                    doomed.append(entry)
                    size -= entry.size
            if doomed:
                self.remove(doomed, spared)
            write_json(self._tally, size)

    def _tallied(self) -> int | None:
        try:
            return int(self._tally.read_bytes())
        except (OSError, ValueError):
            return None

    def _count(self, added: int) -> None:
        with self._leases.frozen():
            if (tally := self._tallied()) is not None:
                write_json(self._tally, tally + added)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
