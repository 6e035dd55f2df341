"""Opens a bundle, its archive or an output folder, and checks that its files are the ones that were written."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...records.errors import InputError
from ...records.files import digest_file, digest_path, is_inside, read_json, stays_inside
from ...records.manifest import MANIFEST, Manifest, read_manifest
from . import layout
from .archive import unpack
from .layout import PROVENANCE, SUMS, is_litter

_ARCHIVES = (layout.ARCHIVE_SUFFIX, ".tgz")
_SUM_LINE = re.compile(r"([0-9a-f]{64})  (.+)")


@dataclass(frozen=True)
class Opened:
    folder: Path
    problems: list[str]
    manifest: Manifest | None  # None where there are problems, since it cannot be trusted then
    file_count: int = 0


def format_sums(digests: dict[str, str]) -> bytes:
    return "".join(f"{digests[name]}  {name}\n" for name in sorted(digests)).encode()


def releases_in(folder: Path) -> list[Path]:
    """The bundles and archives in a folder that is not itself a bundle or a build."""
    if not folder.is_dir() or _is_ours(folder):
        return []
    children = [child for child in sorted(folder.iterdir()) if not child.name.startswith(".")]
    found = [child for child in children if (_is_ours(child) if child.is_dir() else child.name.endswith(_ARCHIVES))]
    return found or releases_in(folder / layout.RELEASES)


def _is_ours(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / PROVENANCE).exists() or _has_our_sums(folder)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Opened]:
    if path.is_dir():
        yield _inspect(path, path)
        return
    if not path.is_file() or not path.name.endswith(_ARCHIVES):
        problem = f"is not a folder or a {layout.ARCHIVE_SUFFIX}" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Name a bundle, its archive, or a build's output folder.")
    with tempfile.TemporaryDirectory(prefix="edgebake-bundle-") as scratch:
        folder, damage = unpack(path, Path(scratch))
        problems = [damage] if damage else []
        beside = path.with_name(path.name + layout.DIGEST_SUFFIX)
        if beside.is_file() and beside.read_bytes()[:64] != digest_file(path).encode():
            problems.append(f"{path.name} does not match its digest in {beside.name}.")
        if problems:
            yield Opened(folder, problems + (_check_sums(folder)[1] if (folder / SUMS).is_file() else []), None)
        else:
            yield _inspect(folder, path)


def _inspect(folder: Path, shown: Path) -> Opened:
    sums: dict[str, str] = {}
    if (folder / PROVENANCE).exists() or _has_our_sums(folder):
        sums, problems = _check_sums(folder)
        if problems:
            return Opened(folder, problems, None)
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{shown} has no {MANIFEST}. Name a bundle, its archive, or a build's output folder.")
    manifest = read_manifest(folder)
    try:
        listed, problems = _check_manifest(folder, shown, manifest, sums)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{shown} is not as edgebake writes it ({error!r}). Build or fetch it again.") from error
    return Opened(folder, problems, None if problems else manifest, len(sums or listed))


def _has_our_sums(folder: Path) -> bool:
    """People keep checksums of their own in output folders."""
    return (folder / SUMS).exists() and (folder / layout.CARD).exists()


def _check_manifest(
    folder: Path, shown: Path, manifest: Manifest, sums: dict[str, str]
) -> tuple[dict[str, str], list[str]]:
    if manifest.release and (version := manifest.release.format_version) > layout.BUNDLE_VERSION:
        raise InputError(
            f"{shown} is a bundle of version {version}, and this edgebake reads {layout.BUNDLE_VERSION}. "
            "Upgrade edgebake."
        )
    artifacts = [artifact for _, artifact in manifest.each_artifact()]
    listed = {name: digest for artifact in artifacts for name, digest in artifact.files.items()}
    listed |= {artifact.path: artifact.sha256 for artifact in artifacts}
    samples = [sample for artifact in artifacts if artifact.golden for sample in artifact.golden.samples]
    golden = [name for sample in samples for name in (*sample.inputs, *sample.outputs)]
    golden += [name for name in manifest.other_files if name.startswith("golden/")]
    for name in (*listed, *golden):
        if not stays_inside(folder, name):
            raise InputError(f"{MANIFEST} in {shown} names {name}, which lies outside it. Build or fetch it again.")
    problems = _mismatches(folder, listed, MANIFEST)
    if manifest.release and PROVENANCE not in sums:
        problems.append(f"{PROVENANCE if sums else SUMS} is missing.")
    elif manifest.release:
        attested = {item["name"]: item["digest"]["sha256"] for item in read_json(folder / PROVENANCE)["subject"]}
        differing = [name for name in sorted({*sums, *attested} - {PROVENANCE}) if sums.get(name) != attested.get(name)]
        problems += [f"{name} does not match its digest in {PROVENANCE}." for name in differing]
    return listed, problems


def _check_sums(folder: Path) -> tuple[dict[str, str], list[str]]:
    if not (folder / SUMS).is_file():
        return {}, [f"{SUMS} is missing."]
    sums = {}
    lines = (folder / SUMS).read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
    for number, line in enumerate(lines, 1):
        if not (match := _SUM_LINE.fullmatch(line)) or not is_inside(match[2]):
            return {}, [f"Line {number} of {SUMS} is not a digest and a name inside the bundle."]
        sums[match[2]] = match[1]
    found = {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path.is_symlink() or not path.is_dir()
    }
    if odd := sorted(name for name, path in found.items() if path.is_symlink() or not path.is_file()):
        return sums, [f"{name} is not a plain file." for name in odd]
    extra = sorted(name for name in found.keys() - {*sums, SUMS} if not is_litter(name))
    return sums, [*_mismatches(folder, sums, SUMS), *(f"{name} is not listed in {SUMS}." for name in extra)]


def _mismatches(folder: Path, digests: dict[str, str], listing: str) -> list[str]:
    problems = []
    for name, digest in digests.items():
        if not os.path.lexists(folder / name):
            problems.append(f"{name} is listed in {listing}, and is missing.")
        elif digest_path(folder / name) != digest:
            problems.append(f"{name} does not match its digest in {listing}.")
    return problems
