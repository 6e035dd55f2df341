"""Translates a data set's classes into the model's class numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ...records.errors import InputError
from .truth import IGNORED, Samples

# Pascal VOC's and Darknet's words for COCO's classes.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_BACKGROUND = ("background", "bg", "unlabelled", "unlabeled")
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
            raise InputError(
                f"{source}: the model has several classes named '{names[index]}'. Give each a name of its own, in a "
                "file that you set as model.labels."
            )
    matched = [index_of.get(name) for name in own]
    unknown = [names[index] for index in sorted(used) if matched[index] is None]
    known = {*own, *_BACKGROUND}
    absent = [name for name in model_names if simplify(name) not in known and has_real_names([name])]
    if unknown and absent:
        raise InputError(
            f"{source}: the classes do not match the model's. Only the labels have {list_some(unknown)}; only the "
            f"model has {list_some(absent)}. Give them the same names on both sides."
        )
    return matched, [f"The model has no class for {list_some(unknown)}; those labels are left out."] if unknown else []


def match_mask_values(
    names: Sequence[str], used: Collection[int], model_names: Sequence[str], source: Path
) -> tuple[np.ndarray, list[str]]:
    """Returns a table from a mask's value, which is a position in `names`, to the model's class; and notes.

    Unlabelled pixels, and classes that the model lacks, belong to its background.
    """
    if len(model_names) == 1:  # one channel tells its class from the rest
        model_names = ["background", *model_names]
    unlabelled = {index for index, name in enumerate(names) if simplify(name) in _BACKGROUND}
    matched, notes = match_classes(names, set(used) - unlabelled, model_names, source)
    background = _background_of(model_names)
    if background == IGNORED and any(matched[index] is None for index in unlabelled):
        notes.append("The model has no class named background, so unlabelled pixels are not scored.")
    return np.array([background if index is None else index for index in matched], np.int32), notes


def match_painted_classes(
    names: Sequence[str], used: Collection[int], samples: Samples, source: Path
) -> tuple[np.ndarray, list[str]]:
    """As `match_mask_values`, for a mask that is painted from objects: 0 is unlabelled, and `names` count from 1."""
    model = samples.class_names
    if model and has_real_names(model) and has_real_names(names):
        return match_mask_values(["unlabelled", *names], {index + 1 for index in used}, model, source)
    if model and (background := _background_of(model)) != IGNORED and len(model) == len(names) + 1:
        return np.array([background, *(n for n in range(len(model)) if n != background)], np.int32), []
    if model is None or (len(names) == 1 and (samples.class_count or 0) <= 2):
        return np.arange(len(names) + 1, dtype=np.int32), []
    lacking = "labels" if has_real_names(model) else "model"
    remedy = {
        "labels": "List their names in a classes.txt beside the label files",
        "model": "Set model.labels to a list with `background` in it",
    }
    raise InputError(
        f"{source}: the classes of the {lacking} have no names, so they cannot be matched. {remedy[lacking]}."
    )


def require_same_count(names: Sequence[str], class_count: int | None, source: Path) -> None:
    """Where one side has no names, a label's number is the model's class number, so both must count alike."""
    if names and class_count and max(len(names), 2) != max(class_count, 2):
        raise InputError(
            f"{source} has {len(names)} classes and the model {class_count}, and they cannot be matched by name. Give "
            "the classes names in the labels, and list the model's in a file that you set as model.labels."
        )


def _background_of(model_names: Sequence[str]) -> int:
    return next((index for index, name in enumerate(model_names) if simplify(name) in _BACKGROUND), IGNORED)


def list_some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
