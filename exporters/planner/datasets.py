"""Which samples calibrate a model, and which it is compared on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.schema import Recipe
from ..config.sections import EvalSet
from ..data.discovery import Dataset, discover
from ..data.photos import sample_photos
from ..data.selection import select
from ..data.yolo_layout import has_split
from ..records.errors import InputError
from ..records.samples import SAMPLE_PHOTOS, Choice, Labelling, SampleKind
from .source import function_reference

MAIN_SET = "eval"
_PHOTOS_FOR_CALIBRATION = 11  # the others are held out


@dataclass(frozen=True)
class Samples:
    files: dict[str, Path]
    choice: Choice
    label_files: dict[str, Path] = field(default_factory=dict)
    labelling: Labelling | None = None


def plan_samples(recipe: Recipe) -> tuple[Samples | None, dict[str, Samples]]:
    """The calibration samples, if the recipe has any, and the evaluation sets by name."""
    settings, count = recipe.calibration, recipe.calibration.count
    dataset, origin = None, "calibration.path"
    if settings.path:
        dataset = _discover("calibration.path", settings.path, "train")
    elif settings.sample_data:
        dataset, origin, count = sample_photos(), SAMPLE_PHOTOS, min(count, _PHOTOS_FOR_CALIBRATION)
    if MAIN_SET in recipe.eval.sets:
        raise InputError(f"eval.sets.{MAIN_SET} is the name of the main set. Use eval.path, or another name.")
    named = {MAIN_SET: recipe.eval} if recipe.eval.path or recipe.eval.labels else {}
    sets = {name: _named(name, chosen) for name, chosen in (named | recipe.eval.sets).items()}
    if settings.function:
        held_out = _from_function(settings.function, recipe.eval.count or recipe.verify.count, avoiding=count)
        return _from_function(settings.function, count), sets or {MAIN_SET: held_out}
    if not sets:
        most = recipe.eval.count or recipe.verify.count
        if dataset is None:
            sets[MAIN_SET] = _take(sample_photos(), SAMPLE_PHOTOS, most)
            sets[MAIN_SET].choice.otherwise = SampleKind.noise if recipe.verify.noise else SampleKind.none
        else:
            validation = _discover("calibration.path", settings.path, "val", optional=True) if settings.path else None
            if validation and validation.files != dataset.files:
                sets[MAIN_SET] = _take(validation, origin, most)
            else:
                sets[MAIN_SET] = _take(dataset, origin, most, avoiding=count)
    return _take(dataset, origin, count) if dataset else None, sets


def _from_function(location: str, count: int, avoiding: int = 0) -> Samples:
    reference, file = function_reference(location, "calibration.function")
    choice = Choice(SampleKind.function, "calibration.function", count, avoiding, reference)
    return Samples({"function": file} if file else {}, choice)


def _named(name: str, chosen: EvalSet) -> Samples:
    key = "eval" if name == MAIN_SET else f"eval.sets.{name}"
    if not chosen.path or "/" in name:
        raise InputError(f"{key} needs a name without a slash, and samples. Set {key}.path.")
    dataset = _discover(f"{key}.path", chosen.path, "val", chosen.labels)
    assert dataset
    return _take(dataset, f"{key}.path", chosen.count)


def _discover(key: str, path: str, split: Any, labels: str | None = None, optional: bool = False) -> Dataset | None:
    """With `optional`, only a dataset YAML that has this split gives anything."""
    try:
        if optional and (Path(path).suffix.lower() not in (".yaml", ".yml") or not has_split(Path(path), split)):
            return None
        return discover(Path(path), split=split, labels=Path(labels) if labels else None)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def _take(dataset: Dataset, origin: str, count: int | None, avoiding: int | None = None) -> Samples:
    choice = Choice(SampleKind(dataset.kind), origin)
    rows = total = None
    if dataset.kind == "arrays":  # counting their rows means opening them, which is the stage's work
        chosen = list(range(len(dataset.files)))
        choice.count, choice.avoiding = count, avoiding
    else:
        total = len(dataset.files)
        chosen = rows = select(total, count, avoiding)
    files = {f"sample/{dataset.names[index]}": dataset.files[index] for index in chosen}
    labels = {f"label/{name}": path for name, path in dataset.label_files.items()}
    return Samples(
        files, choice, labels, Labelling(dataset.label_format, rows, total) if dataset.label_format else None
    )
