"""Turns the objects that Python passes, a module and its data, into files in the store and the overrides for them."""

import contextlib
import functools
import json
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..config.compose import as_written, compose
from ..config.plugins import plugins
from ..config.schema import Recipe
from ..config.user_configs import UserConfigs
from ..data.loaders import draw, draw_steps, first_item, seeded
from ..data.saved import read_saved, save_samples
from ..data.sequences import free_inputs
from ..engine.graph import Graph
from ..engine.store import Store
from ..planner.datasets import sample_counts
from ..planner.pipeline import Originals
from ..planner.source import find_source
from ..records.contract import Contract, Layout, Tensor
from ..records.errors import InputError
from ..records.files import digest_file, digest_value
from ..records.samples import SAVED_SUFFIX
from ..records.stage import Ingredients, StageResult
from ..sources.pytorch.loaded import argument_names
from .building import open_store, running
from .sweeps.points import compose_each, expand

_SPARE_DRAWS = 16  # an undecided check takes more samples, and the caller's objects are read only once


@dataclass
class Live:
    model: Any
    calibration: Any
    eval: Any


@contextlib.contextmanager
def as_overrides(live: Live, overrides: Sequence[str], configs: UserConfigs, sweep: bool) -> Iterator[list[str]]:
    """What is passed takes the place of what the recipe names. The store is not pruned meanwhile."""
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    words = list(overrides)
    if live.model is not None:
        words += _without_other_model(expand(words, configs)[0].overrides if sweep else words, configs)
    recipes = compose_each(expand(words, configs), configs) if sweep else [compose(words, configs)]
    if live.eval is live.calibration and isinstance(live.eval, Iterator):  # it can be read only once
        live.eval = None
    with open_store(recipes[0]).in_use() as store:
        with seeded():
            if live.model is None:
                words += _save_samples(live, recipes, free_inputs(_contract(recipes[0])), store)[1]
            else:
                words += _save_model(live, recipes, store)
        yield words


def _without_other_model(overrides: Sequence[str], configs: UserConfigs) -> list[str]:
    """Drops the keys that say where the recipe's own model comes from."""
    named, sources = as_written(overrides, configs).values.get("model") or {}, plugins("source")
    others = {item.name for source in sources.values() for item in fields(source.settings)}
    others -= {item.name for item in fields(sources["torch"].settings)} - {"kwargs"}
    dropped = [f"~model.{key}" for key in named if key in others and "_target_" not in named]
    return [*dropped, "model.kind=torch", *(f"model.{key}=null" for key in ("factory", "module", "path", "weights"))]


def _save_model(live: Live, recipes: list[Recipe], store: Store) -> list[str]:
    """Saves the module and its data, and returns the overrides for them."""
    import torch

    from ..sources.pytorch import programs, snapshots
    from ..sources.pytorch.random_weights import untouched_since_construction

    recipe, given = recipes[0], snapshots.given_module(live.model)
    module, settings = snapshots.private_copy(given), vars(recipe.model)
    if shapes := settings["input_shapes"] or _picture_shapes(live, recipe):
        names = [*(settings["input_names"] or argument_names(module, len(shapes)))]
        kinds = settings["input_dtypes"] or ["float32"] * len(shapes)
        if not len(shapes) == len(names) == len(kinds):
            raise InputError("model.input_shapes, .input_names and .input_dtypes differ in length. Give one per input.")
        inputs = [Tensor(*description) for description in zip(names, shapes, kinds, strict=True)]
    elif recipe.model.state or not (
        key := next((k for k in ("calibration", "eval") if getattr(live, k) is not None), None)
    ):
        raise InputError(
            "The module's input shapes cannot be read from the data. Add them, "
            "as in model.input_shapes=[[1,3,224,224]]."
        )
    else:
        item, is_batch, source = first_item(getattr(live, key), key)
        setattr(live, key, source)
        inputs = snapshots.find_inputs(snapshots.private_copy(module), item, is_batch, f"the first item of {key}=")
    free = [tensor for tensor in inputs if tensor.name not in recipe.model.state]
    files, words = _save_samples(live, recipes, free, store)
    if isinstance(module, torch.jit.ScriptModule):  # its file holds all that it computes with
        key, file = "path", _keep(store, "module.pt", lambda path: torch.jit.save(module, path))
    elif programs.is_exported(module):
        key, file = "path", _keep(store, "module.pt2", functools.partial(programs.write_program, module, inputs))
    else:
        saved = (sample.inputs for file in files for sample in read_saved(file))
        samples = ({tensor.name: array for tensor, array in zip(free, arrays, strict=True)} for arrays in saved)
        initial = untouched_since_construction(given)
        write = functools.partial(snapshots.write_snapshot, module, inputs, samples=samples, initial=initial)
        key, file = "snapshot", _keep(store, type(module).__name__, write)
    stated = {"input_shapes": [t.shape for t in inputs], "input_dtypes": [t.dtype for t in inputs]}
    return [f"model.{key}={file}", *(f"model.{name}={json.dumps(value)}" for name, value in stated.items()), *words]


def _picture_shapes(live: Live, recipe: Recipe) -> list[list[int]] | None:
    """Where no data are passed to tell the shapes by."""
    if not (size := recipe.input.size) or live.calibration is not None or live.eval is not None:
        return None
    channels = recipe.input.channels or 3
    return [[1, *size, channels] if recipe.input.layout == Layout.nhwc else [1, channels, *size]]


def _contract(recipe: Recipe) -> Contract:
    find_source(recipe).check(recipe)
    source = Originals(Graph(), recipe).source
    with running(recipe) as run:
        run.run([source])
        if error := run.outcomes[source].error:
            raise error
        return run.read(source / "contract.json", Contract)


def _save_samples(
    live: Live, recipes: list[Recipe], inputs: list[Tensor], store: Store
) -> tuple[list[Path], list[str]]:
    """The files, and the overrides for them."""
    files, words = [], []
    recipe, asked = recipes[0], [other.eval.count for other in recipes]
    is_held_out = live.eval is None and not (recipe.eval.path or recipe.eval.dataset or recipe.eval.sets)
    counts = {
        "calibration": max(count + _SPARE_DRAWS * most * is_held_out for count, most in map(sample_counts, recipes)),
        "eval": max(filter(None, asked)) if all(asked) else None,
    }
    for key, other in (("calibration", "function"), ("eval", "labels")):
        if (source := getattr(live, key)) is None:
            continue
        if recipe.model.state:
            samples = draw_steps(source, inputs, key, counts[key] if key == "eval" else None)
        else:
            samples = draw(source, inputs, key, counts[key], None)
        with seeded():
            file = _keep(store, key + SAVED_SUFFIX, functools.partial(save_samples, samples=samples))
        files.append(file)
        words += [f"{key}.path={file}", f"{key}.dataset=null", f"{key}.{other}=null"]
    return files, words


def _keep(store: Store, name: str, write: Callable[[Path], None]) -> Path:
    """An entry like any other, under the digest of its content, so that pruning finds it."""
    workspace = store.workspace(uuid.uuid4().hex)
    try:
        write(file := workspace / "files" / name)
        ingredients = Ingredients(code={}, tools={}, params={}, inputs={name: digest_file(file)}, order="")
        with store.claim(digest_value(ingredients), wait=True) or contextlib.nullcontext():
            # Stages take it for a file of the user's, whose status must not change while they run.
            store.touch(entry := store.put(workspace, "from Python", ingredients, StageResult(), shared=False))
        return entry.path(name)
    finally:
        shutil.rmtree(workspace, ignore_errors=True)
