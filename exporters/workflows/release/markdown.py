"""Markdown that shows users' own text as it is."""

import re
from collections.abc import Iterable, Sequence


def escaped(text: object) -> str:
    # An underscore inside a word is no markup, and names are full of those.
    return re.sub(r"([\\`*|<\[\]&~$]|\b_|_\b)", r"\\\1", " ".join(str(text).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)
