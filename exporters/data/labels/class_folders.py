"""Class labels from the folders that images lie in."""

import re
from collections.abc import Sequence
from pathlib import Path

from ...records.errors import InputError, suggest
from ..text import read_class_list
from .class_matching import has_real_names, list_some, simplify
from .truth import Samples, Truth, note_unlabelled

_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)[0-9]*", re.IGNORECASE)
_WORDNET_ID = re.compile(r"n[0-9]{8}\b\W*")


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    (path,) = files.values()
    classes = read_class_list(path)
    if len(classes) > 1 and all(map(_SPLIT.fullmatch, classes)):
        raise InputError(
            f"{path} lists the splits {list_some(classes)}, and not classes. List the class names in it, and set "
            "eval.path to the folder of one split."
        )
    spellings = _index_spellings(classes)
    listed = [_find_class(name, spellings, classes, path) for name in samples.names]
    notes = note_unlabelled(listed, samples.names, path)
    own = _as_model_classes(classes, {index for index in listed if index is not None}, samples, path)
    return Truth([None if index is None else own[index] for index in listed], notes)


def read_numbered_folders(count: int, samples: Samples) -> Truth | None:
    """Nobody named these as labels, and they may be cameras or days. They count if there is one for each class."""
    if samples.task != "classify" or (count and samples.class_count and count != max(samples.class_count, 2)):
        return None
    names = list(samples.class_names or ())
    numbers = [int(name.partition("/")[0]) for name in samples.names]
    if all(str(number) in names for number in numbers):
        numbers = [names.index(str(number)) for number in numbers]
    return Truth(numbers)


def _as_model_classes(classes: list[str], used: set[int], samples: Samples, path: Path) -> dict[int, int]:
    """For each class of the list that is used, the model's: by name, or by position where either side has no names."""
    model = list(samples.class_names or ())
    if len(model) == 1 and len(classes) == 2:  # one score, for the class that the model names
        model = [next((name for name in classes if simplify(name) != simplify(model[0])), ""), *model]
    if list(map(simplify, classes)) == list(map(simplify, model)):
        return {index: index for index in used}
    for spell in (str, simplify, _first_synonym):
        listed, own = _index_unique(list(map(spell, classes))), _index_unique(list(map(spell, model)))
        found = {index: own[name] for name, index in listed.items() if name in own}
        if used <= found.keys():
            return found
    if all(has_real_names(names) and not all(map(_WORDNET_ID.match, names)) for names in (classes, model)):
        unknown = list_some([classes[index] for index in sorted(used - found.keys())])
        raise InputError(
            f"{path}: the model has no single class named {unknown}. Use the model's class names, such as "
            f"'{model[0]}'. If the list is in the order of the model's outputs, set model.labels={path}."
        )
    if (count := len(model) or samples.class_count) and len(classes) != max(count, 2):
        raise InputError(
            f"{path} lists {len(classes)} classes, but the model has {count}. "
            "List all of the model's classes in its order, without a title line."
        )
    return {index: index for index in used}


def _first_synonym(name: str) -> str:
    """Gives "tench" for "n01440764 tench, Tinca tinca"."""
    return simplify(_WORDNET_ID.sub("", name).partition(",")[0] or name)


def _index_unique(names: Sequence[str]) -> dict[str, int]:
    return {name: found[0] for name, found in _index(names).items() if len(found) == 1}


def _index(names: Sequence[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        found.setdefault(name, []).append(index)
    return found


def _index_spellings(classes: list[str]) -> list[dict[str, list[int]]]:
    """From strict to loose: the whole name, the simplified name, and the id in "n01440764 tench"."""
    ids = [word if re.search("[0-9]", word := name.split()[0].rstrip(",:")) else "" for name in classes]
    return [_index(classes), _index(list(map(simplify, classes))), _index(ids)]


def _find_class(name: str, spellings: list[dict[str, list[int]]], classes: list[str], path: Path) -> int | None:
    folders, fitting = name.split("/")[:-1], dict[str, int]()
    for folder in folders:
        keys = zip(spellings, (folder, simplify(folder), folder), strict=True)
        if len(found := next((spelling[key] for spelling, key in keys if key in spelling), [])) > 1:
            raise InputError(
                f"{path}: the folder '{folder}' matches several classes, with the indices {found[:5]}. Give each class "
                "a name of its own."
            )
        fitting |= {folder: found[0]} if found else {}
    # "train" may be a class as well as a split. It is the class only if it holds the image, and no other folder fits.
    candidates = {index for folder, index in fitting.items() if not _SPLIT.fullmatch(folder)}
    candidates = candidates or {fitting[folder] for folder in folders[-1:] if folder in fitting}
    if len(candidates) > 1:
        raise InputError(
            f"{path}: the path of {name} has the folders of several classes in it. Move the file so that only one "
            "class folder is above it."
        )
    if candidates or not folders:
        return min(candidates, default=None)
    hint = suggest(next((folder for folder in folders if not _SPLIT.fullmatch(folder)), folders[0]), classes)
    raise InputError(
        f"{path} does not list the folder of {name}. "
        + (hint if len(hint) < 200 else "List the folders' names, one per line, in the model's class order.")
    )
