"""Schema fields with limits that OmegaConf's types cannot express."""

import math
from dataclasses import field
from typing import Any


def choice(default: Any, *others: str) -> Any:
    return field(default=default, metadata={"choices": [value for value in (default, *others) if value is not None]})


def number(default: float | None, least: float, most: float = math.inf) -> Any:
    return field(default=default, metadata={"bounds": (least, most)})


def location(default: Any = None) -> Any:
    """Taken literally on the command line, and made absolute."""
    return field(default=default, metadata={"path": True})


def locations() -> Any:
    return field(default_factory=list, metadata={"path": True})
