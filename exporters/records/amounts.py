"""Sizes and durations as people write them."""

import re

_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_bytes(text: str, name: str) -> float:
    """`name` is the key or flag, for the ValueError."""
    return _parse(text, text.lower().removesuffix("b"), _BYTES, name, "5GB")


def parse_seconds(text: str, name: str) -> float:
    return _parse(text, text.lower(), _SECONDS, name, "30d")


def _parse(typed: str, text: str, units: dict[str, int], name: str, example: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([a-z]*)", text)
    if not match or match[2] not in units:
        raise ValueError(f"Cannot read {name} '{typed}'. Give a number and a unit, such as {example}")
    return float(match[1]) * units[match[2]]
