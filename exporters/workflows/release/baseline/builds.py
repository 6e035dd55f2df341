"""Finds a recipe's baseline, and reads what a build says about itself. All of it is data."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from ....records.contract import TOKENIZER
from ....records.errors import InputError
from ....records.files import read_json, stays_inside
from ....records.manifest import MANIFEST, Artifact, Manifest, Sources, Status, read_manifest
from ...output.folder import PREVIOUS, RECIPE_COPY
from ..integrity import opened, releases_in
from ..layout import ARCHIVE_SUFFIX, PROVENANCE, RELEASES, SUMS
from ..provenance import Resource, sources_from_statement


@dataclass(frozen=True)
class Build:
    """One side of a comparison."""

    manifest: Manifest
    files: Mapping[str, Path]  # by their names in the manifest
    recipe: Mapping[str, object] | None  # to be shown, and never run
    sources: Sources | None

    def size(self, artifact: Artifact) -> int:
        """Returns the bytes of the file, with its front and tail."""
        return artifact.size + sum(self.files[Path(p.file).name].stat().st_size for p in artifact.contract.pieces)


@contextlib.contextmanager
def open_build(path: Path) -> Iterator[Build]:
    """Opens a bundle, its archive or an output folder, if its digests are right."""
    with opened(path) as found:
        if not (manifest := found.manifest) or not manifest.artifacts:
            raise InputError(f"{path}: {(found.problems or ['It holds no artifact.'])[0]} Name an intact release.")
        artifacts = [artifact for _, artifact in manifest.each_artifact()]
        files = {name: found.folder.absolute() / name for a in artifacts for name in (a.path, *a.files)}
        pieces = [Path(piece.file).name for artifact in artifacts for piece in artifact.contract.pieces]
        pieces += [TOKENIZER for artifact in artifacts if artifact.contract.text]
        if unlisted := [name for name in pieces if name not in files]:
            raise InputError(f"{path}: {MANIFEST} has no digest of {unlisted[0]}. Name an intact release.")
        recipe, sources = _described(found.folder, manifest)
        yield Build(manifest, files, recipe, manifest.sources or sources)


def _described(folder: Path, manifest: Manifest) -> tuple[dict[str, object] | None, Sources | None]:
    """A comparison can do without either, so a file that is missing or damaged is no error."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
        if manifest.release:
            definition = read_json(folder / PROVENANCE)["predicate"]["buildDefinition"]
            resources = msgspec.convert(definition["resolvedDependencies"], list[Resource])
            return dict(definition["externalParameters"]["recipe"]), sources_from_statement(resources)
        if stays_inside(folder, RECIPE_COPY):
            return dict(read_json(folder / RECIPE_COPY)), None
    return None, None


def is_one_build(path: Path) -> bool:
    """Whether the path is meant as a bundle, an archive or an output folder, and not as a folder of releases."""
    return not path.is_dir() or (path / MANIFEST).exists() or (path / SUMS).exists()


def read_intact(path: Path) -> Manifest:
    """Returns a baseline's manifest, once its digests have been checked."""
    try:
        with open_build(path) as build:
            return build.manifest
    except InputError as error:
        raise InputError(f"baseline: {error}") from error


def find_baseline(path: Path, name: str, version: str | None) -> Path | None:
    """Returns the build that `path` is, or the one that it holds with this name and the highest version below this one.

    Failing that, the same version will do. None says that the folder holds neither.
    """
    if is_one_build(path):
        # A build that was refused may have replaced its own baseline. It must not become the next one's.
        if (path / PREVIOUS / MANIFEST).is_file() and read_manifest(path).status in (Status.failed, Status.error):
            path = path / PREVIOUS
        read_intact(path)
        return path
    if not releases_in(path) and any(not child.name.startswith(".") for child in path.iterdir()):
        raise InputError(
            f"baseline: {path} holds no release of {name} or of any other model. Name a folder of releases, a bundle, "
            "or a build's output folder."
        )
    for found, place in _candidates(path / RELEASES if (path / RELEASES).is_dir() else path, name, version):
        if (release := read_intact(place).release) and (release.name, release.version) == (name, found):
            return place
    return None


def _candidates(folder: Path, name: str, version: str | None) -> list[tuple[str, Path]]:
    """The best first. A file whose name gives an ordered version is not opened to learn it."""
    places: dict[str, Path] = {}
    for place in sorted(folder.glob(f"{name}-*")):
        if place.name.endswith(ARCHIVE_SUFFIX) or (place / MANIFEST).is_file():
            found = place.name.removeprefix(f"{name}-").removesuffix(ARCHIVE_SUFFIX)
            if _ordered(found):
                places.setdefault(found, place)
            elif (release := read_intact(place).release) and release.name == name:
                places.setdefault(release.version, place)
    same = [(version, places.pop(version))] if version is not None and version in places else []
    if not all(map(_ordered, places)):
        if len(places) > 1:
            raise InputError(
                f"baseline: the versions of {name} in {folder} have no order, so none is the latest: "
                f"{', '.join(places)}. Set baseline to one of those bundles."
            )
        return [*places.items(), *same]
    own = _ordered(version)
    lower = [found for found in places if not own or Version(found) < own]
    return [*((found, places[found]) for found in sorted(lower, key=Version, reverse=True)), *same]


def _ordered(version: str | None) -> Version | None:
    try:
        return Version(version or "")
    except InvalidVersion:
        return None
