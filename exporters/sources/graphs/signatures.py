"""Chooses among the signatures of a SavedModel or a .tflite file."""

from collections.abc import Hashable, Mapping
from pathlib import Path

from ...records.errors import InputError, suggest


def choose_signature(wanted: str | None, functions: Mapping[str, Hashable], path: Path) -> str:
    """Returns the signature that the recipe names. It need name none if all have the same function, as Keras' do."""
    if wanted in functions:
        return str(wanted)
    if wanted:
        remedy = suggest(wanted, functions) if functions else "It has none, so drop model.signature."
        raise InputError(f"{path} has no signature '{wanted}'. {remedy}")
    if len(set(functions.values())) > 1:
        raise InputError(
            f"{path} has several signatures: {', '.join(sorted(functions))}. Choose one with model.signature=NAME."
        )
    return min(functions)
