"""Draws samples from the user's Dataset, DataLoader, data module or iterable, the same ones every time."""

import contextlib
import heapq
import itertools
import pickle
import random
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..records.contract import Tensor
from ..records.errors import InputError
from .batches import Labelled, samples_in
from .selection import MOST_HELD_OUT, select

MOST_WITHOUT_LENGTH = 10_000  # an iterable without a length that gives more is taken to be endless
MOST_OF_ENDLESS = 1000  # and so many of its samples are used, unless a count says otherwise
_EMPTY = "{} gave no samples. If it is an iterator that was used before, make a new one."


def draw(
    source: Any, inputs: list[Tensor], key: str, count: int | None, avoiding: int | None, holds_out: bool = False
) -> Iterator[Labelled]:
    """Yields `count` samples, drawn from the whole set. `avoiding` and `holds_out` are as for `select`."""
    items = items_of(source, key)
    if _can_index(items) and len(items) and _holds_single_samples(items, inputs, key):
        for number in select(len(items), count, avoiding, holds_out=holds_out):
            yield replace(samples_in(items[number], inputs, f"{key}, item {number},")[0], number=number)
    else:
        yield from _draw_in_one_pass(items, inputs, key, count, avoiding, holds_out)


def _draw_in_one_pass(
    items: Any, inputs: list[Tensor], key: str, count: int | None, avoiding: int | None, holds_out: bool
) -> Iterator[Labelled]:
    """Draws from a set whose size shows only at its end. The candidates wait on disk.

    A small set is kept whole, for `select`. In a larger one, each position draws the same lot every time: the lowest
    lots calibrate, and the next ones are held out (reservoir sampling).
    """
    small = (avoiding or count or 0) + MOST_HELD_OUT  # the same for calibration's draw and for the one that avoids it
    reach = None if _has_length(items) else max(MOST_WITHOUT_LENGTH, small)
    lots, places = random.Random(0), list[int]()
    lowest: list[tuple[float, int]] = []  # a heap of negated lots, each with its position
    with tempfile.TemporaryFile() as waiting:
        for sample in itertools.islice(_each(items, inputs, key, False), reach and reach + 1):
            heapq.heappush(lowest, entry := (-lots.random(), len(places)))
            is_out = count and len(lowest) > count + (avoiding or 0) and heapq.heappop(lowest) is entry
            places.append(waiting.tell())
            if not is_out or len(places) <= small:
                pickle.dump(sample, waiting)
        if not places:
            raise InputError(_EMPTY.format(key))
        most = count or (MOST_OF_ENDLESS if reach and len(places) > reach else None)
        ranked = [position for _, position in sorted(lowest, reverse=True)][avoiding:][:most]
        is_small = len(places) <= small
        for position in select(len(places), count, avoiding, holds_out=holds_out) if is_small else sorted(ranked):
            waiting.seek(places[position])
            yield pickle.load(waiting)


def _holds_single_samples(items: Any, inputs: list[Tensor], key: str) -> bool:
    """A list may hold batches of differing sizes. A Dataset's items are alike, and costly to read."""
    probed = range(len(items) if isinstance(items, list | tuple) else 1)
    return all(len(samples_in(items[number], inputs, f"{key}, item {number},")) == 1 for number in probed)


def draw_steps(source: Any, inputs: list[Tensor], key: str, count: int | None) -> Iterator[Labelled]:
    """In order. An item with a time axis is a sequence, and items without one are the steps of a single sequence."""
    items = items_of(source, key)
    steps = itertools.islice(
        _each(items, inputs, key, True), count or (None if _has_length(items) else MOST_WITHOUT_LENGTH)
    )
    if (first := next(steps, None)) is None:
        raise InputError(_EMPTY.format(key))
    yield from itertools.chain([first], steps)


def _each(items: Any, inputs: list[Tensor], key: str, in_sequences: bool) -> Iterator[Labelled]:
    numbers, step = itertools.count(), -1
    for position, item in enumerate((items[n] for n in range(len(items))) if _can_index(items) else items):
        samples = samples_in(item, inputs, f"{key}, item {position},", in_sequences=in_sequences)
        for sample in samples:
            step = step + 1 if len(samples) == 1 else sample.step
            yield replace(sample, number=next(numbers), step=step)


def _has_length(items: Any) -> bool:
    try:
        len(items)
    except TypeError:  # a DataLoader has the method, and passes the question on
        return False
    return True


def items_of(source: Any, key: str) -> Any:
    """Something to index, or else to iterate. A data module gives its training set to calibration."""
    if hasattr(source, maker := "train_dataloader" if key.startswith("calibration") else "val_dataloader"):
        if hasattr(source, "setup"):
            source.setup("fit")
        source = getattr(source, maker)()
    data = sys.modules.get("torch.utils.data")
    if data and getattr(type(source), "__iter__", None) is data.DataLoader.__iter__ and _can_index(source.dataset):
        return _OneByOne(source, _indices(source, data))
    if isinstance(source, str | bytes | Path | dict) or not (_can_index(source) or isinstance(source, Iterable)):
        raise InputError(
            f"{key} is a {type(source).__name__}. Give a Dataset, a DataLoader or an iterable of samples, or name "
            f"files with the override {key.removesuffix('.dataset')}.path=."
        )
    return source


def first_item(source: Any, key: str) -> tuple[Any, bool | None, Any]:
    """That item, whether it is a batch if that is known, and a source that still has it."""
    items, data = items_of(source, key), sys.modules.get("torch.utils.data")
    loader = items.loader if isinstance(items, _OneByOne) else items
    is_batch = True if getattr(loader, "batch_sampler", None) is not None else None
    if (
        isinstance(items, np.ndarray)
        or hasattr(items, "detach")
        or (data and _can_index(items) and isinstance(items, data.Dataset))
    ):
        is_batch = False
    first = [items[0]] if _can_index(items) and len(items) else list(itertools.islice(items, 1))
    if not first:
        raise InputError(_EMPTY.format(key))
    return first[0], is_batch, itertools.chain(first, items) if isinstance(items, Iterator) else items


def _can_index(source: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    is_stream = data and isinstance(source, data.IterableDataset)
    return not is_stream and hasattr(source, "__len__") and hasattr(source, "__getitem__")


@dataclass(frozen=True)
class _OneByOne:
    """A DataLoader's samples as batches of one, whatever its shuffling, batch size and workers."""

    loader: Any
    indices: list[Any]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, position: int) -> Any:
        item = self.loader.dataset[self.indices[position]]
        return self.loader.collate_fn(item if self.loader.batch_sampler is None else [item])


def _indices(loader: Any, data: Any) -> list[Any]:
    batches = loader.batch_sampler
    if batches is not None and type(batches) is not data.BatchSampler:
        return sorted({index for batch in batches for index in batch})
    sampler = loader.sampler if batches is None else batches.sampler
    if type(sampler) in (data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler):
        return list(range(len(loader.dataset)))
    drawn = list(sampler.indices if type(sampler) is data.SubsetRandomSampler else sampler)
    return drawn if any(isinstance(index, list) for index in drawn) else sorted({int(index) for index in drawn})


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Random augmentations come out the same each time, and the caller's random state is put back."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch.get_rng_state() if torch else None
    random.seed(0)
    np.random.seed(0)
    if torch:
        torch.default_generator.manual_seed(0)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])
