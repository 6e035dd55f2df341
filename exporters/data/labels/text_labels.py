"""Labels of texts: the `label` column of their table, or a file with a line for each text."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from ...records.errors import InputError, suggest
from ..discovery import LABEL_COLUMN
from ..sentences import read_sentences
from ..text import read_text
from .class_matching import simplify
from .label_arrays import to_classes
from .truth import Samples, Truth, note_unlabelled


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    labels = [found for key, path in files.items() for found in _read(path, key.startswith(LABEL_COLUMN))]
    first = next(iter(files.values()))
    if len(labels) != samples.count_in_set:
        raise InputError(f"{first} has {len(labels)} labels for {samples.count_in_set} texts. Give one for each text.")
    chosen = [labels[row] for row in samples.rows or ()]
    notes = note_unlabelled([None if label in (None, "") else label for _, label in chosen], samples.names, first)
    groups: dict[str, int] = {}

    def meaning(where: str, label: Any) -> Any:
        if samples.task == "embed":  # it only matters which texts share a label
            return groups.setdefault(str(label), len(groups))
        return _class(label, where, samples) if samples.task == "classify" else {"output_0": _numbers(label, where)}

    return Truth([None if label in (None, "") else meaning(where, label) for where, label in chosen], notes)


def _read(path: Path, is_table: bool) -> list[tuple[str, Any]]:
    """Returns each label, after the words that say where it stands."""
    if is_table:
        found = [(sentence.line, sentence.label) for sentence in read_sentences(path)]
    else:
        found = [(number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    return [(f"{path}, line {number}", label.strip() if isinstance(label, str) else label) for number, label in found]


def _class(label: Any, where: str, samples: Samples) -> int | np.ndarray:
    """A label is the name of one of the model's classes, its number, or a list with a 0 or 1 for each class."""
    names = list(samples.class_names or ())
    for spell in (str, simplify) if any(map(str.isalpha, str(label))) else (str,):  # -1 is not the class named 1
        if (spelled := [spell(name) for name in names]).count(spell(str(label))) == 1:
            return spelled.index(spell(str(label)))
    try:
        numbers = _numbers(label, where)
    except InputError:
        hint = suggest(str(label), names)[:200]
        raise InputError(f"{where}: the model has no class '{label!s:.40}'. Give a name or a number. {hint}") from None
    return to_classes(numbers, where, samples.class_count, 1)


def _numbers(label: Any, where: str) -> np.ndarray:
    try:
        numbers = [float(value) for value in (label if isinstance(label, list) else [label])]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"{where}: the label '{label!s:.40}' is not a number. A regression needs a number such as 3.5."
        )
    return np.array(numbers)
