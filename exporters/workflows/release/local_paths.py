"""Keeps this machine's folders out of a bundle."""

import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ...engine.locations import cache_folder
from ...planner.plan import Plan
from ..output.folder import Content

_SPELLINGS = ("\\", "\\\\", "/") if os.name == "nt" else ("/",)


def local_folders(plan: Plan) -> list[str]:
    """A folder at the top, such as /model, cannot be told from the start of a tensor's name."""
    folders = {Path.cwd(), Path.home(), Path(sys.prefix), Path(plan.recipe.out), cache_folder(plan.recipe.cache)}
    folders |= {path.parent for path in plan.input_files}
    outermost = [folder for folder in folders if len(folder.parts) > 2]
    outermost = [folder for folder in outermost if not set(folder.parents) & set(outermost)]
    native = {f"{folder}{os.sep}" for folder in outermost}
    # On Windows a path may also be written with slashes, or with the doubled backslashes of JSON and repr().
    return sorted({folder.replace(os.sep, mark) for folder in native for mark in _SPELLINGS})


def leaks(files: dict[str, Content], plan: Plan) -> Iterator[str]:
    """Exporters can leave stack traces in a model, and a user's file may come with them."""
    folders = local_folders(plan)
    for name, content in files.items():
        if folder := next((folder for folder in folders if _holds(content, os.fsencode(folder))), None):
            yield (
                f"{name} holds the path {folder}. Remove it from the source model's metadata or doc strings, or set "
                "release.allow_local_paths=true."
            )


def _holds(content: Content, text: bytes) -> bool:
    if isinstance(content, bytes):
        return text in content
    if not content.stat().st_size:
        return False
    with content.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        return mapped.find(text) >= 0
