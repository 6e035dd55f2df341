"""Reads and writes command lines as the user's shell does: a POSIX one, or on Windows cmd and PowerShell."""

import os
import re
import shlex
from collections.abc import Iterable

IS_WINDOWS = os.name == "nt"


def split_command(line: str) -> list[str]:
    """Returns the words. On Windows a backslash belongs to a path, and escapes nothing. Raises ValueError."""
    return shlex.split(line) if not IS_WINDOWS else list(_without_escapes(line))


def _without_escapes(line: str) -> shlex.shlex:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    return words


def join_command(words: Iterable[str]) -> str:
    """Returns a line to copy into the shell. cmd knows only double quotes."""
    return " ".join(map(_for_windows if IS_WINDOWS else shlex.quote, words))


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # Backslashes count double before a quote. Both shells take "" for a quote inside quotes.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
