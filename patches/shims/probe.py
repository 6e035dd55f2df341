"""Looks at a library's source without importing it, so that probing costs no TensorFlow import."""

from importlib.util import find_spec
from pathlib import Path


def source_of(package: str, file: str) -> str:
    """Empty if the package or the file is not there."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / file if spec and spec.origin else None
    return path.read_text(encoding="utf-8") if path and path.is_file() else ""
