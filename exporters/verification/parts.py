"""The units that errors are judged in. Planning and the report use this too, so it needs no NumPy."""

from collections.abc import Iterable
from typing import Any


def judged_parts(outputs: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Of a comparison's summary: each channel group, or the whole of an output that has none."""
    return [part for output in outputs for part in output["groups"] or [output]]
