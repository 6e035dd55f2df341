"""Which samples calibrate a model, and which it is compared on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace as changed

from ..config.schema import Recipe
from ..config.sections import Calibration, EvalSet
from ..data.discovery import Dataset, discover
from ..data.photos import sample_photos
from ..data.selection import select
from ..data.yolo_layout import has_split
from ..engine.graph import Graph
from ..records.errors import InputError
from ..records.samples import GIVEN_LABELS, SAMPLE_PHOTOS, SAVED_SUFFIX, Choice, Labelling, SampleKind
from .source import existing_file, function_reference, require_target

MAIN_SET = "eval"
_STEPS_PER_SAMPLE, _STEPS_TO_VERIFY = 10, 2000


@dataclass(frozen=True)
class Samples:
    files: dict[str, Path]
    choice: Choice
    label_files: dict[str, Path] = field(default_factory=dict)
    labelling: Labelling | None = None


def plan_samples(recipe: Recipe, graph: Graph, more: int = 1) -> tuple[Samples | None, dict[str, Samples]]:
    """The calibration samples, if the recipe has any, and the evaluation sets by name.

    Where the recipe leaves the size of a set open, `more` multiplies it.
    """
    settings, (count, most), in_order = recipe.calibration, sample_counts(recipe), bool(recipe.model.state)
    most *= 1 if recipe.eval.count else more
    photos = partial(graph.once, sample_photos, sample_photos)
    if MAIN_SET in recipe.eval.sets:
        raise InputError(
            f"eval.sets.{MAIN_SET} cannot be used, since '{MAIN_SET}' is the name of the set that eval.path gives. Use "
            "eval.path for these samples, or give the set another name."
        )
    named = {MAIN_SET: recipe.eval} if recipe.eval.path or recipe.eval.labels or recipe.eval.dataset else {}
    named_sets = named | recipe.eval.sets
    find = partial(_discover, graph, bool(recipe.input.sample_rate))
    sets = {name: _named(graph, find, name, chosen, in_order) for name, chosen in named_sets.items()}
    # Calibration leaves samples over, unless others are named.
    holds_out = all(
        (settings.path and own.path == settings.path) or (settings.dataset and own.dataset == settings.dataset)
        for own in named_sets.values()
    )
    calibration = _from_function(settings.function, count) if settings.function else None
    if calibration := calibration or _from_object("calibration", settings, count):
        held_out = replace(calibration, choice=changed(calibration.choice, count=most, avoiding=count))
        calibration.choice.holds_out = holds_out
        sets = sets or {MAIN_SET: held_out}
    elif settings.path or settings.sample_data:
        origin = "calibration.path" if settings.path else SAMPLE_PHOTOS
        dataset = find(origin, settings.path, "train") if settings.path else photos()
        validation = find(origin, settings.path, "val", optional=True) if settings.path else None
        assert dataset
        if validation and validation.files != dataset.files:
            sets, holds_out = sets or {MAIN_SET: _take(graph, validation, origin, most, in_order)}, False
        sets = sets or {MAIN_SET: _take(graph, dataset, origin, most, in_order, avoiding=count)}
        calibration = _take(graph, dataset, origin, count, in_order, holds_out=holds_out)
    elif not sets:
        sets[MAIN_SET] = _take(graph, photos(), SAMPLE_PHOTOS, most, in_order)
        sets[MAIN_SET].choice.otherwise = SampleKind.noise if recipe.verify.noise else SampleKind.none
    for samples in [calibration, *([] if named_sets or recipe.eval.count else sets.values())] * in_order:
        if samples:
            samples.choice.whole_sequences = True
    for samples in sets.values():
        samples.choice.keeps_outputs = recipe.model.has_own_decoder or bool(recipe.eval.metrics)
    return calibration, sets


def sample_counts(recipe: Recipe) -> tuple[int, int]:
    """How many are read for calibration, and how many are held out of those if no others are named."""
    if recipe.model.state:  # calibration picks its own from all these steps, once they have their state
        return recipe.calibration.count * _STEPS_PER_SAMPLE, recipe.eval.count or _STEPS_TO_VERIFY
    return recipe.calibration.count, recipe.eval.count or recipe.verify.count


def _from_object(section: str, chosen: Calibration | EvalSet, count: int | None) -> Samples | None:
    """From a `_target_` node, or from what was saved of an object that Python passed. Their labels come with them."""
    labelling = Labelling(GIVEN_LABELS, None, None)
    if chosen.dataset:
        if chosen.path or getattr(chosen, "labels", None):
            other = "path" if chosen.path else "labels"
            raise InputError(
                f"{section}.dataset and {section}.{other} are both set, but a dataset supplies its own samples and "
                "labels. Remove one of the two."
            )
        require_target(chosen.dataset, key := f"{section}.dataset")
        return Samples({}, Choice(SampleKind.dataset, key, count, dataset=chosen.dataset), labelling=labelling)
    if chosen.path and chosen.path.endswith(SAVED_SUFFIX):
        files = {"saved": existing_file(chosen.path, f"{section}.path")}
        return Samples(files, Choice(SampleKind.saved, f"{section}, from Python", count), labelling=labelling)
    return None


def _from_function(location: str, count: int) -> Samples:
    reference, file = function_reference(location, "calibration.function")
    choice = Choice(SampleKind.function, "calibration.function", count, function=reference)
    return Samples({"function": file} if file else {}, choice)


def _named(graph: Graph, find: Callable[..., Dataset | None], name: str, chosen: EvalSet, in_order: bool) -> Samples:
    key = "eval" if name == MAIN_SET else f"eval.sets.{name}"
    if "/" not in name and (samples := _from_object(key, chosen, chosen.count)):
        return samples
    if "/" in name:
        raise InputError(f"The name of the evaluation set '{name}' has a slash in it. Choose one without.")
    if not chosen.path:
        raise InputError(f"{key} has no samples to evaluate on. Add {key}.path=DIR, also if you have set {key}.labels.")
    dataset = find(f"{key}.path", chosen.path, "val", chosen.labels)
    assert dataset
    return _take(graph, dataset, f"{key}.path", chosen.count, in_order)


def _discover(
    graph: Graph, wants_sound: bool, key: str, path: str, split: Any, labels: str | None = None, optional: bool = False
) -> Dataset | None:
    """With `optional`, only a dataset YAML that has this split gives anything."""
    try:
        if optional and (Path(path).suffix.lower() not in (".yaml", ".yml") or not has_split(Path(path), split)):
            return None
        find = partial(
            discover, Path(path), split=split, labels=Path(labels) if labels else None, wants_sound=wants_sound
        )
        return graph.once((discover, path, split, labels, wants_sound), find)
    except InputError as error:
        raise InputError(f"{key}: {error}") from error


def _take(
    graph: Graph,
    dataset: Dataset,
    origin: str,
    count: int | None,
    in_order: bool,
    avoiding: int | None = None,
    holds_out: bool = False,
) -> Samples:
    choice, is_sound = Choice(dataset.kind, origin), dataset.kind == SampleKind.audio
    rows, total = None, len(dataset.files) if is_sound else None
    if dataset.kind in (SampleKind.arrays, SampleKind.text) or in_order or total == 1:
        chosen = list(range(len(dataset.files)))  # the stage chooses, since it can count rows and find sequences
        choice.count, choice.avoiding, choice.holds_out = count, avoiding, holds_out
    elif is_sound:  # whole recordings are held out, and the stage draws windows from them
        chosen = choice.rows = select(len(dataset.files), count, avoiding, holds_out=holds_out)
        choice.count = count
    else:
        total = len(dataset.files)
        chosen = rows = select(total, count, avoiding, holds_out=holds_out)
    files = graph.once(
        (dataset, tuple(chosen)), lambda: {f"sample/{dataset.names[index]}": dataset.files[index] for index in chosen}
    )
    labels = graph.once(dataset, lambda: {f"label/{name}": path for name, path in dataset.label_files.items()})
    return Samples(
        files, choice, labels, Labelling(dataset.label_format, rows, total) if dataset.label_format else None
    )
