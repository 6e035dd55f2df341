"""Where the store lives."""

import os
import sys
from pathlib import Path

import platformdirs

from ..records.errors import InputError

_LONGEST_ON_WINDOWS = 100  # of the 260 characters that a path may have there, the store needs the rest


def cache_folder(explicit: str | None = None) -> Path:
    if chosen := explicit or os.environ.get("EDGEBAKE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("edgebake", appauthor=False)


def require_room_for_paths(cache: Path) -> None:
    """Refuses a folder in which Windows would fail to create the store's files, with "not found" as its reason."""
    if sys.platform == "win32" and len(str(cache)) > _LONGEST_ON_WINDOWS:
        import ctypes

        if not ctypes.windll.ntdll.RtlAreLongPathsEnabled() & 0xFF:  # it returns one byte
            raise InputError(
                f"The cache {cache} has too long a path for Windows. Name a folder of up to {_LONGEST_ON_WINDOWS} "
                "characters with cache=DIR, or turn on the Windows setting LongPathsEnabled."
            )
