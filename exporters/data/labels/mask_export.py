"""Writes a COCO or LVIS file's instances as one semantic mask per image."""

import hashlib
import io
import json
import os
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from ...records.errors import InputError, StageError
from ...records.files import is_inside
from ..array_files import open_arrays
from .coco_file import CocoFile, CocoImage

MAPPING_NAME = "categories.json"
_SIGNATURE_START = b"edgebake masks, categories "


def export_masks(coco: CocoFile, out: Path, workers: int) -> Iterator[Path]:
    """Yields each mask's path once it is written. The mapping comes last, so it marks a finished folder."""
    targets, count = _plan_targets(coco.images, out), len(coco.category_ids)
    described = {"names": ["unlabelled", *coco.category_names], "category_ids": [None, *coco.category_ids]}
    mapping = (json.dumps(described, indent=1) + "\n").encode()
    try:
        _require_ours(targets, out, mapping, count)
        out.mkdir(parents=True, exist_ok=True)
        (out / MAPPING_NAME).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Name a writable folder.") from None

    def export(target: Path) -> Path:
        content = io.BytesIO()
        np.savez_compressed(content, mask=targets[target].paint(count))
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = _signature(mapping)
        _write_whole(target, content.getvalue())
        return target

    # Compression takes most of the time and releases the GIL, so threads suffice, and they leave no orphans.
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(export, targets)
    _write_whole(out / MAPPING_NAME, mapping)


def _require_ours(targets: dict[Path, CocoImage], out: Path, mapping: bytes, count: int) -> None:
    """Raises, before anything is written, if a file that would be replaced is not an earlier run's."""

    def refusal(path: Path) -> InputError:
        return InputError(
            f"{path} was not written by edgebake, and would be overwritten. Move it, or choose another output folder."
        )

    signatures = {path: _read_signature(path) for path in targets if os.path.lexists(path)}
    for path, signature in signatures.items():
        if not signature and not _holds(path, targets[path].paint(count)):
            raise refusal(path)
    if not os.path.lexists(path := out / MAPPING_NAME):
        return
    earlier = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    if earlier == mapping:
        return
    described = [file for file in out.rglob("*.npz") if _read_signature(file) == _signature(earlier)]
    if not described:
        raise refusal(path)
    if others := sorted(set(described) - targets.keys()):
        raise InputError(f"{out} holds masks with other categories, such as {others[0]}. Name another folder.")


def _signature(mapping: bytes) -> bytes:
    """Each mask carries this as its ZIP comment, which is lost when another program saves it. It vouches for both."""
    return _SIGNATURE_START + hashlib.sha256(mapping).hexdigest().encode()


def _read_signature(path: Path) -> bytes | None:
    with suppress(OSError, zipfile.BadZipFile):
        if path.is_file() and not path.is_symlink():
            with zipfile.ZipFile(path) as archive:
                if archive.comment.startswith(_SIGNATURE_START) and archive.namelist() == ["mask.npy"]:
                    return archive.comment
    return None


def _holds(path: Path, mask: np.ndarray) -> bool:
    """Nothing is lost by replacing a file that holds this mask and no more."""
    with suppress(InputError):
        if path.is_file() and not path.is_symlink():
            with open_arrays(path) as arrays:
                return list(arrays) == ["mask"] and np.array_equal(arrays["mask"].read(), mask)
    return False


def _plan_targets(images: list[CocoImage], out: Path) -> dict[Path, CocoImage]:
    targets: dict[Path, CocoImage] = {}
    for image in images:
        image.require_size()
        name = PurePosixPath(image.names[0])
        if name.name in ("", "..") or "\0" in image.names[0]:
            raise InputError(f"{image.source}: {image.names[0]!r} is not a file name. Fix that image's `file_name`.")
        if name.is_absolute() or ".." in name.parts or ":" in name.parts[0]:
            name = PurePosixPath(name.name.rpartition(":")[2] or "_")
        if not is_inside(str(name)):
            raise InputError(f"{image.source}: {image.names[0]!r} cannot name a file on this system. Rename the image.")
        target = out / name.parent / f"{name.stem}.npz"
        if (other := targets.setdefault(target, image)) is not image:
            raise InputError(
                f"{image.source}: {other.names[0]} and {image.names[0]} would both become {target.name}. Rename one."
            )
    return targets


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise StageError(f"Cannot write {path}: {error.strerror}. Check the folder and its free space.") from None
