"""Where the store lives."""

import os
import sys
from pathlib import Path


def cache_folder(explicit: str | None = None) -> Path:
    if chosen := explicit or os.environ.get("EDGEBAKE_CACHE"):
        return Path(chosen).expanduser().absolute()
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default) / "edgebake"
