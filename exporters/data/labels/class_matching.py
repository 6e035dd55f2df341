"""Translates a data set's classes into the model's class numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ...records.errors import InputError
from .truth import IGNORED

# Pascal VOC's and Darknet's words for COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_BACKGROUND = ("background", "unlabelled", "unlabeled")
_PLACEHOLDER = re.compile(r"(class|label)?[0-9]*|na")


def simplify(name: str) -> str:
    """A name without case, spaces or punctuation."""
    letters = re.sub(r"[\s_\-.,/'()]", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(letters, letters)


def has_real_names(names: Sequence[str] | None) -> bool:
    """False for stand-ins such as 0, class0 or LABEL_0, which say nothing about a class."""
    return any(not _PLACEHOLDER.fullmatch(simplify(name)) for name in names or ())


def match_classes(
    names: Sequence[str], used: Collection[int], model_names: Sequence[str], source: Path
) -> tuple[list[int | None], list[str]]:
    """For each of the data set's classes, the model's class of that name or None; and notes for the user.

    One side may have classes that the other lacks. If both do, a spelling probably differs, and that is refused.
    """
    own, model = [simplify(name) for name in names], [simplify(name) for name in model_names]
    if own == model:
        return list(range(len(own))), []
    index_of = {name: index for index, name in enumerate(model)}
    for index in sorted(used):
        if model.count(own[index]) > 1:
            raise InputError(f"{source}: the model has several classes named '{names[index]}'. Name them apart.")
    matched = [index_of.get(name) for name in own]
    unknown = [names[index] for index in sorted(used) if matched[index] is None]
    known = {*own, *_BACKGROUND}
    absent = [name for name in model_names if simplify(name) not in known and has_real_names([name])]
    if unknown and absent:
        raise InputError(
            f"{source}: the classes do not match the model's. Only the labels have {_list_some(unknown)}; only the "
            f"model has {_list_some(absent)}. Give them the same names on both sides."
        )
    return matched, [f"The model has no class for {_list_some(unknown)}; those labels are left out."] if unknown else []


def match_mask_classes(
    names: Sequence[str], used: Collection[int], model_names: Sequence[str] | None, source: Path
) -> tuple[np.ndarray, list[str]]:
    """A table from mask value (0 for unlabelled, then `names` from 1) to the model's class; and notes."""
    if model_names is None or not has_real_names(model_names):
        note = "The model does not name its classes, so 0 is taken as background, then the labels' classes in order."
        return np.arange(len(names) + 1, dtype=np.int32), [note]
    matched, notes = match_classes(names, used, model_names, source)
    background = next((index for index, name in enumerate(model_names) if simplify(name) in _BACKGROUND), IGNORED)
    if background == IGNORED:
        notes.append("The model has no class named background, so unlabelled pixels are not scored.")
    return np.array([background, *(background if index is None else index for index in matched)], np.int32), notes


def _list_some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
