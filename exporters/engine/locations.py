"""Where the store lives."""

import os
from pathlib import Path

import platformdirs


def cache_folder(explicit: str | None = None) -> Path:
    if chosen := explicit or os.environ.get("EDGEBAKE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("edgebake", appauthor=False)
