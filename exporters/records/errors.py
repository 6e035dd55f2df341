"""Errors that users see as a message and an exit status, never as a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class EdgebakeError(Exception):
    """The message names the cause and the remedy."""

    exit_status = 1


class StageError(EdgebakeError):
    """A converter, compiler or runtime failed on valid input."""


class NotRunnable(StageError):
    """The artifact may be sound, but this machine has nothing that runs it."""


class FileRefused(NotRunnable):
    """The runtime that the user has chosen to deploy with cannot load the artifact, so the artifact fails."""


class BoardError(StageError):
    """The board is absent, hangs or was lost. That says nothing about the artifact."""


class InputError(EdgebakeError):
    """The recipe, or a file that it names, cannot be used."""

    exit_status = 2


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to follow an 'unknown ...' message: the nearest choice, or else all of them."""
    known = sorted(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}."
