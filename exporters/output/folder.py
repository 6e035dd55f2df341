"""Puts a build's files into the output folder, touching nothing that we did not write."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from edgebake.errors import InputError, StageError
from edgebake.files import digest_file, read_json, write_json
from edgebake.locks import lock
from edgebake.output.manifest import MANIFEST

PRIVATE = ".edgebake"
PREVIOUS = "previous"
Content = Path | bytes


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._private = path / PRIVATE

    def check(self, names: Iterable[str], inputs: set[Path]) -> None:
        """Before any work is done."""
        nearest = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                f"Cannot write to {self.path}: {nearest} is not a writable folder. Choose another out=DIR."
            )
        owned = self._owned()
        real = {(self.path / name).resolve() for name in owned}
        if clash := next((path for path in inputs if real and path.resolve() in real), None):
            raise InputError(f"{clash} is an input, and this build would replace it. Choose another out=DIR.")
        for name in (*names, MANIFEST):
            path = self.path / name
            for file in [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]:
                self._require_ours(file.relative_to(self.path).as_posix(), owned)

    def publish(self, files: dict[str, Content], manifest: dict[str, Any], *, good: bool) -> None:
        """The manifest goes away first and comes back last, so it never describes files that are not there.

        Until a good build has landed, the last good one stays whole under `previous`.
        """
        try:
            with self._alone():
                owned = self._owned()
                for name in files:
                    self._require_ours(name, owned)
                staged = self._stage(files)
                kept = {name for name in owned if name.startswith(f"{PREVIOUS}/")}
                if previous := self._last_good_files():
                    kept = {f"{PREVIOUS}/{name}" for name in previous}
                    for name in kept:
                        self._require_ours(name, owned)
                self._own(owned | kept | {*files, MANIFEST})
                for name in previous:
                    self._keep_as_previous(name)
                (self.path / MANIFEST).unlink(missing_ok=True)
                for name, file in staged.items():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    file.replace(self.path / name)
                write_json(self.path / MANIFEST, manifest)
                current = {*files, MANIFEST} | (set() if good else kept)
                for name in (owned | kept) - current:
                    self._remove(name)
                self._own(current)
        except OSError as error:
            raise StageError(
                f"Cannot write to {self.path}: {error.strerror}. Make room or choose another out=DIR; "
                "the build itself is cached."
            ) from error

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        self._private.mkdir(parents=True, exist_ok=True)
        with lock(self._private / "lock") or contextlib.nullcontext():
            try:
                yield
            finally:
                shutil.rmtree(self._private / "staging", ignore_errors=True)

    def _stage(self, files: dict[str, Content]) -> dict[str, Path]:
        """Copies, so that nothing done to an output can damage the store. Files that are already right stay."""
        staging = self._private / "staging"
        staging.mkdir(exist_ok=True)
        staged = {}
        for number, (name, content) in enumerate(files.items()):
            present = self.path / name
            if isinstance(content, bytes):
                (staging / str(number)).write_bytes(content)
            elif present.is_file() and digest_file(present) == digest_file(content):
                continue
            else:
                shutil.copyfile(content, staging / str(number))
            staged[name] = staging / str(number)
        return staged

    def _listed(self) -> tuple[list[str], bool]:
        """The files of the build that is there now, and whether it was good."""
        try:
            manifest = read_json(self.path / MANIFEST)
            artifacts = [*manifest["artifacts"].values()]
            artifacts += [artifact["twin"] for artifact in artifacts if "twin" in artifact]
            names = [name for artifact in artifacts for name in artifact["files"]]
            is_good = manifest["format_version"] > 0 and manifest["status"] in ("passed", "unverified")
            return [*filter(_is_inside, dict.fromkeys(names)), MANIFEST], is_good
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return [], False

    def _last_good_files(self) -> list[str]:
        names, is_good = self._listed()
        return names if is_good and all((self.path / name).is_file() for name in names) else []

    def _keep_as_previous(self, name: str) -> None:
        copy = self.path / PREVIOUS / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.unlink(missing_ok=True)
        try:
            os.link(self.path / name, copy)
        except OSError:
            shutil.copyfile(self.path / name, copy)

    def _owned(self) -> set[str]:
        try:
            recorded = set(filter(_is_inside, read_json(self._private / "owned.json")))
        except (OSError, ValueError, TypeError):
            recorded = set()
        return recorded | set(self._listed()[0])

    def _own(self, names: set[str]) -> None:
        write_json(self._private / "owned.json", sorted(names))

    def _require_ours(self, name: str, owned: set[str]) -> None:
        is_log = name.startswith(("logs/", f"{PRIVATE}/"))
        if name not in owned and not is_log and os.path.lexists(self.path / name):
            raise InputError(
                f"{self.path / name} is not edgebake's, and would be replaced. Move it, or choose another out=DIR."
            )

    def _remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        for parent in PurePosixPath(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it still holds something
                (self.path / parent).rmdir()


def _is_inside(name: str) -> bool:
    return not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
