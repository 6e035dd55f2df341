"""Writes a COCO or LVIS file's instances as one semantic mask per image."""

import io
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from ...records.errors import InputError, StageError
from .coco_file import CocoFile, CocoImage

MAPPING_NAME = "categories.json"


def export_masks(coco: CocoFile, out: Path, workers: int) -> Iterator[Path]:
    """Yields each mask's path once it is written. The mapping comes last, so it marks a finished folder."""
    targets = _plan_targets(coco.images, out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / MAPPING_NAME).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Name a writable folder.") from None

    def export(target: Path) -> Path:
        archive = io.BytesIO()
        np.savez_compressed(archive, mask=targets[target].paint(len(coco.category_ids)))
        _write_whole(target, archive.getvalue())
        return target

    # Compression takes most of the time and releases the GIL, so threads suffice, and they leave no orphans.
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(export, targets)
    mapping = {"names": ["unlabelled", *coco.category_names], "category_ids": [None, *coco.category_ids]}
    _write_whole(out / MAPPING_NAME, (json.dumps(mapping, indent=1) + "\n").encode())


def _plan_targets(images: list[CocoImage], out: Path) -> dict[Path, CocoImage]:
    targets: dict[Path, CocoImage] = {}
    for image in images:
        image.require_size()
        name = PurePosixPath(image.names[0])
        if name.name in ("", "..") or "\0" in image.names[0]:
            raise InputError(f"{image.source}: {image.names[0]!r} is not a file name. Fix that image's `file_name`.")
        if name.is_absolute() or ".." in name.parts or ":" in name.parts[0]:
            name = PurePosixPath(name.name.rpartition(":")[2] or "_")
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
