"""Class labels from the folders that images lie in."""

from pathlib import Path

from ...records.errors import InputError, suggest
from ..text import read_class_list
from .class_matching import simplify
from .truth import Samples, Truth, note_unlabelled


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    if not files:
        return Truth([int(name.partition("/")[0]) for name in samples.names], ["Folder numbers are taken as classes."])
    (path,) = files.values()
    classes = read_class_list(path)
    if samples.class_count and len(classes) > samples.class_count:
        raise InputError(
            f"{path} lists {len(classes)} classes, but the model has {samples.class_count}. "
            "List the model's classes in its order, without a title line."
        )
    spellings = _index_spellings(classes)
    labels = [_find_class(name, spellings, classes, path) for name in samples.names]
    notes = note_unlabelled(labels, samples.names, path)
    listed, own = list(map(simplify, classes)), list(map(simplify, samples.class_names or ()))
    if listed != own[: len(listed)] and set(listed) <= set(own):
        notes.append("The class list orders the classes differently from the model; the list's order is used.")
    return Truth(labels, notes)


def _index_spellings(classes: list[str]) -> list[dict[str, list[int]]]:
    """From strict to loose: the whole name, the simplified name, and the id in "n01440764 tench"."""
    spellings: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(classes):
        for spelling, key in zip(spellings, (name, simplify(name), name.split()[0].rstrip(",:")), strict=True):
            spelling.setdefault(key, []).append(index)
    return spellings


def _find_class(name: str, spellings: list[dict[str, list[int]]], classes: list[str], path: Path) -> int | None:
    folders = name.split("/")[:-1]
    for folder in folders:
        for spelling, key in zip(spellings, (folder, simplify(folder), folder), strict=True):
            if len(found := spelling.get(key, [])) > 1:
                raise InputError(f"{path}: the folder '{folder}' fits classes {found[:5]}. Name the classes apart.")
            if found:
                return found[0]
    if not folders:
        return None
    hint = suggest(folders[0], classes)
    raise InputError(
        f"{path} does not list the folder of {name}. "
        + (hint if len(hint) < 200 else "List the folders' names, one per line, in the model's class order.")
    )
