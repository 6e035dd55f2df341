"""Draws samples from the user's Dataset, DataLoader, data module or iterable, the same ones every time."""

import contextlib
import itertools
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..records.contract import Tensor
from ..records.errors import InputError
from .batches import Labelled, samples_in
from .selection import select

MOST_OF_ENDLESS = 1000  # taken from an iterable without a length, unless a count says otherwise
_EMPTY = "{} gave no samples. If it is an iterator that was used before, make a new one."


def draw(source: Any, inputs: list[Tensor], key: str, count: int | None, avoiding: int | None) -> Iterator[Labelled]:
    """Evenly spaced where items can be indexed, and otherwise the first. `avoiding` so many calibrate."""
    items, found = items_of(source, key), False
    if _can_index(items) and len(items) and _holds_single_samples(items, inputs, key, count):
        for number in select(len(items), count, avoiding):
            yield replace(samples_in(items[number], inputs, f"{key}, item {number},")[0], number=number)
        return
    for start in dict.fromkeys([avoiding or 0, 0]):  # if none are left over, the first ones serve again
        most = _most(items, count)
        for sample in itertools.islice(_each(items, inputs, key, False), start, most and start + most):
            found = True
            yield sample
        if found:
            return
    raise InputError(_EMPTY.format(key))


def _holds_single_samples(items: Any, inputs: list[Tensor], key: str, count: int | None) -> bool:
    """A list may hold batches of differing sizes. A Dataset's items are alike, and costly to read."""
    probed = select(len(items), count) if isinstance(items, list | tuple) else [0]
    return all(len(samples_in(items[number], inputs, f"{key}, item {number},")) == 1 for number in probed)


def draw_steps(source: Any, inputs: list[Tensor], key: str, count: int | None) -> Iterator[Labelled]:
    """In order. An item with a time axis is a sequence, and items without one are the steps of a single sequence."""
    items = items_of(source, key)
    steps = itertools.islice(_each(items, inputs, key, True), _most(items, count))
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


def _most(items: Any, count: int | None) -> int | None:
    try:
        len(items)
    except TypeError:
        return count or MOST_OF_ENDLESS
    return count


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
