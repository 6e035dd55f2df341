"""Markdown that shows users' own text as it is."""

import re
from collections.abc import Iterable, Sequence

# An underscore between letters is plain text already, and names are full of those.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#!$@]|:(?=/)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: object) -> str:
    """Returns the text on one line, with nothing left that Markdown takes for markup, a link or a mention."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(text).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(item)}" for item in items)
