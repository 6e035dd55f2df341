"""Puts a build's files into the output folder, touching nothing that we did not write."""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ...engine.intactness import copy_checked, stored_digest
from ...engine.locks import lock
from ...records.errors import InputError, StageError
from ...records.files import digest_file, digest_value, is_inside, json_bytes, move, read_json, write_json
from ...records.manifest import EXIT_STATUSES, LABELS, MANIFEST, SCRIPT, Manifest, read_manifest

PRIVATE = ".edgebake"
RECIPE_COPY = f"{PRIVATE}/recipe.json"  # for people, and for `diff` to show: it is never run
PREVIOUS = "previous"
_EDITED = "edited"
Content = Path | bytes
Owned = dict[str, set[str]]  # by name, the digests of what we may have written there


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.notices: list[str] = []  # of edited files that were set aside
        self._private = path / PRIVATE

    def check(self, names: Iterable[str], inputs: set[Path]) -> None:
        """Before any work is done. The links in `inputs` have been followed."""
        nearest = next(folder for folder in (self.path, *self.path.parents) if os.path.lexists(folder))
        if not os.path.exists(nearest):  # noqa: PTH110 (Path.exists raises where a link leads somewhere forbidden)
            raise InputError(
                f"Cannot write to {self.path}: {nearest} is a link that leads to no folder. "
                "Remove it, or choose another out=DIR."
            )
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                f"Cannot write to {self.path}: {nearest} is not a writable folder. Choose another out=DIR."
            )
        if nearest != self.path:
            return
        # Another build may be landing here just now.
        held = lock(self._private / "lock", shared=True) if os.access(self._private / "lock", os.W_OK) else None
        with held or contextlib.nullcontext():
            self._check_names(names, inputs)

    def _check_names(self, names: Iterable[str], inputs: set[Path]) -> None:
        owned = self._all_owned()
        real = {Path(os.path.realpath(self.path / name)) for name in owned}
        if clash := min(real & inputs, default=None):
            raise InputError(
                f"{clash} is an input, and this build would replace it. Copy it elsewhere, or choose another out=DIR."
            )
        for name in names:
            path = self.path / name
            for file in [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]:
                self._require_ours(file.relative_to(self.path).as_posix(), owned)

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Returns those of the names that a file of someone else's is in the way of."""
        owned = self._all_owned()
        return [name for name in names if self._obstacle(name, owned)]

    def publish(self, files: dict[str, Content], manifest: Manifest) -> None:
        """Until a good build has landed, the last good one stays whole under `previous`."""
        with self._alone():
            self._publish(files | {MANIFEST: json_bytes(manifest)}, not EXIT_STATUSES[manifest.status])

    def publish_beside(self, kind: str, files: dict[str, Content]) -> None:
        """Files that are no part of a build, such as a sweep's tables. They replace the last ones of their kind."""
        record = f"owned-{kind}"
        with self._alone():
            ours, earlier = self._all_owned(), self._recorded(record)
            for name in files:
                self._require_ours(name, ours)
            current, staged = {name: {_digest(content)} for name, content in files.items()}, self._stage(files)
            self._set_aside_edited(staged, ours)
            self._own(_merged(earlier, current), record)
            self._install(staged)
            self._remove_all_but(current, earlier)
            self._own(current, record)

    def _publish(self, files: dict[str, Content], good: bool) -> None:
        """The manifest goes away first and comes back last, so it never describes files that are not there."""
        present = self._manifest()
        owned, (listed, was_good) = self._owned(present), self._listed(present)
        ours = _merged(owned, self._beside())
        for name in files:
            self._require_ours(name, ours)
        digests = {name: _digest(content) for name, content in files.items()}
        staged = self._stage(
            {name: content for name, content in files.items() if not self._holds(name, {digests[name]})}
        )
        is_replaced = any(name in staged for name in listed if name != MANIFEST)
        kept = {name: owned[name] for name in owned if name.startswith(f"{PREVIOUS}/")}
        previous = []
        if was_good and (is_replaced or not good) and all(self._holds(name, owned[name]) for name in listed):
            previous, kept = listed, {f"{PREVIOUS}/{name}": owned[name] for name in listed}
            for name in kept:
                self._require_ours(name, owned)
        current = {name: {digest} for name, digest in digests.items()}
        everything = _merged(owned, kept, current)
        self._set_aside_edited([*staged, *(kept if previous else ())], ours)
        self._own(everything)
        self._keep_as_previous(previous)
        if is_replaced:
            staged |= self._stage({MANIFEST: files[MANIFEST]})
            (self.path / MANIFEST).unlink(missing_ok=True)
        self._install(staged)
        current |= {} if good else kept
        self._remove_all_but(current, everything)
        self._own(current)

    def _set_aside_edited(self, names: Iterable[str], ours: Owned) -> None:
        """Of the files that are about to be replaced, those not known to be as we wrote them are copied."""
        written = ours | _merged(self._recorded("owned"), self._beside())
        present = [name for name in names if (self.path / name).is_file() and not name.startswith(f"{PRIVATE}/")]
        edited = [name for name in present if not self._holds(name, written.get(name, set()))]
        folders = (self.path / (f"{_EDITED}-{number}" if number > 1 else _EDITED) for number in itertools.count(1))
        folder = next(folder for folder in folders if not os.path.lexists(folder))
        for name in edited:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.path / name, folder / name)
            was = "had" if written.get(name) else "may have"  # a copy of the folder lacks our record of its digests
            self.notices.append(f"{self.path / name} {was} been edited. That version is now {folder / name}.")

    def _install(self, staged: dict[str, Path]) -> None:
        for name, file in staged.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            move(file, self.path / name)

    def _remove_all_but(self, current: Owned, earlier: Owned) -> None:
        for name in sorted(earlier.keys() - current.keys(), key=lambda name: not name.endswith(MANIFEST)):
            if not (self.path / name).exists() or self._holds(name, earlier[name]):  # or someone has edited it
                self._remove(name)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            self._private.mkdir(parents=True, exist_ok=True)
            with lock(self._private / "lock") or contextlib.nullcontext():
                try:
                    yield
                finally:
                    shutil.rmtree(self._private / "staging", ignore_errors=True)
        except OSError as error:
            is_held = os.name == "nt" and isinstance(error, PermissionError)
            file = error.filename2 or error.filename
            remedy = f"Close any program that has {file} open, make it writable," if is_held else "Make room"
            raise StageError(
                f"Cannot write to {self.path}: {error.strerror}. {remedy} or choose another out=DIR; "
                "the build itself is cached."
            ) from error

    def _holds(self, name: str, digests: set[str]) -> bool:
        return (self.path / name).is_file() and digest_file(self.path / name) in digests

    def _stage(self, files: dict[str, Content]) -> dict[str, Path]:
        """Copies, so that nothing done to an output can damage the store."""
        staging = self._private / "staging"
        staging.mkdir(exist_ok=True)
        staged = {name: staging / digest_value(name) for name in files}
        for name, content in files.items():
            if isinstance(content, bytes):
                staged[name].write_bytes(content)
            else:
                copy_checked(content, staged[name], stored_digest(content))
        return staged

    def _listed(self, manifest: Manifest | None) -> tuple[list[str], bool]:
        """The artifact files of the build that is there now, then its manifest, and whether it was good."""
        if not manifest:
            return [], False
        owned = self._recorded("owned")
        extras = [
            name
            for name in (SCRIPT, LABELS)
            if name in manifest.other_files and self._holds(name, owned.get(name, set()))
        ]
        return [*_artifact_files(manifest), *extras, MANIFEST], not EXIT_STATUSES[manifest.status]

    def _manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.path)
        except InputError:
            return None

    def _keep_as_previous(self, names: list[str]) -> None:
        if names:
            (self.path / PREVIOUS / MANIFEST).unlink(missing_ok=True)
        for name in names:
            copy = self.path / PREVIOUS / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            link = self._private / "staging" / "previous"
            link.unlink(missing_ok=True)
            try:
                os.link(self.path / name, link)
            except OSError:
                shutil.copyfile(self.path / name, link)
            move(link, copy)

    def _recorded(self, record: str) -> Owned:
        try:
            names = read_json(self._private / f"{record}.json")
            return {name: set(digests) for name, digests in names.items() if is_inside(name)}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def _all_owned(self) -> Owned:
        return _merged(self._owned(self._manifest()), self._beside())

    def _beside(self) -> Owned:
        return _merged(*(self._recorded(path.stem) for path in self._private.glob("owned-*.json")))

    def _owned(self, manifest: Manifest | None) -> Owned:
        """A build's files. A copy of the folder may lack our own record, so what its manifest lists counts too."""
        recorded = self._recorded("owned")
        if not manifest:
            return recorded
        listed = _artifact_files(manifest) | {MANIFEST: digest_file(self.path / MANIFEST)}
        others: Owned = {name: set() for name in manifest.other_files if is_inside(name)}
        return _merged(recorded, others, {name: {digest} for name, digest in listed.items()})

    def _own(self, owned: Owned, record: str = "owned") -> None:
        write_json(self._private / f"{record}.json", {name: sorted(owned[name]) for name in sorted(owned)})

    def _require_ours(self, name: str, owned: Owned) -> None:
        if path := self._obstacle(name, owned):
            raise InputError(
                f"{path} would be replaced, and edgebake did not write it. Move it, or choose another out=DIR."
            )

    def _obstacle(self, name: str, owned: Owned) -> Path | None:
        path = self.path / name
        is_foreign = name not in owned and not name.startswith(f"{PRIVATE}/") and os.path.lexists(path)
        blocked = [
            self.path / parent for parent in PurePosixPath(name).parents[:-1] if _is_no_folder(self.path / parent)
        ]
        return blocked[0] if blocked else path if is_foreign or path.is_dir() else None

    def _remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        for parent in PurePosixPath(name).parents[:-1]:
            with contextlib.suppress(OSError):  # it still holds something
                (self.path / parent).rmdir()


def _artifact_files(manifest: Manifest) -> dict[str, str]:
    return {name: digest for _, a in manifest.each_artifact() for name, digest in a.files.items() if is_inside(name)}


def _is_no_folder(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()


def _digest(content: Content) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else stored_digest(content)


def _merged(*records: Owned) -> Owned:
    return {name: set().union(*(record.get(name, ()) for record in records)) for some in records for name in some}
