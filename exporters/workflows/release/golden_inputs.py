"""Chooses golden inputs, records a file's outputs on them, and measures how far rounding moves those."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ...data.samples import read_samples
from ...data.sequences import fed_back, free_inputs, with_state
from ...data.tokens import random_tokens
from ...inference.formats import open_runner
from ...inference.model import Model
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.manifest import GoldenSample, Spread, golden_sample
from .drift import error_sizes, errors_by_part
from .made_up import Distribution

Arrays = list[np.ndarray]
Run = Callable[[Arrays], Arrays]  # from the source model's inputs to its outputs
_MOST_READ, _MOST_BYTES = 64, 2**25
_CANDIDATES = 32  # a float file has so tight a tolerance that it needs fewer
_SHORTLIST = 8  # so many of them are run again, to see how steady their outputs are
_NUDGES = 4
_FOR_A_MEDIAN = 2**14  # values of one candidate's output, shared among its channels


def choose_inputs(
    run: Run, contract: Contract, samples: Path, count: int, use_samples: bool, is_integer: bool
) -> list[Arrays]:
    """Returns the made-up inputs that excite the model most, or with `use_samples` the first samples."""
    if use_samples:
        return list(itertools.islice(read_samples(samples, contract), count))
    if not (seen := _some_samples(samples, contract)):
        return []
    return most_telling(run, contract, seen, count, is_integer)


def _some_samples(path: Path, contract: Contract) -> list[Arrays]:
    """Takes them from all over the file, and no more than fit in a little memory."""
    kept, random = list[Arrays](), np.random.default_rng(0)
    for position, sample in enumerate(read_samples(path, contract)):
        if position < min(_MOST_READ, max(16, _MOST_BYTES // sum(array.nbytes for array in sample))):
            kept.append(sample)
        elif (slot := random.integers(position + 1)) < len(kept):
            kept[slot] = sample
    return kept


def most_telling(
    run: Run, contract: Contract, seen: list[Arrays], count: int, is_integer: bool = True, seed: int = 0
) -> list[Arrays]:
    """Picks, one by one, the candidate that adds most to the ranges that the outputs' channels have covered.

    A fault shows only in a channel that moves: a class that never fires could be dead or swapped unnoticed.
    """
    wanted = max(_CANDIDATES if is_integer else _CANDIDATES // 4, 2 * count)
    tried = list(_candidates(run, contract, seen, wanted, seed))
    if not tried:
        raise StageError(
            "The model fails on every synthetic input that edgebake tried as a golden sample (a stored test input). "
            "Set release.golden_data=true to use your own samples, "
            "or release.golden=0."
        )
    reach = np.hstack([_reach([outputs[position] for _, outputs in tried]) for position in contract.results])
    shortlist = sorted(_covering(reach, max(_SHORTLIST, 2 * count)))
    tried, reach = [tried[number] for number in shortlist], reach[shortlist]
    # An input on which rounding alone moves the outputs far would widen the tolerance for all.
    random = np.random.default_rng(seed)
    unrest = np.array(
        [_distance(outputs, run(_nudged(inputs, is_integer, random)), contract) for inputs, outputs in tried]
    )
    reach /= 1 + (unrest / (unrest.mean(0) + 1e-30)).mean(1, keepdims=True) / 2
    return [tried[number][0] for number in _covering(reach, count)]


def _covering(reach: np.ndarray, count: int) -> list[int]:
    """Picks so many rows, each time the one that adds most to the highest values of the columns so far."""
    covered, chosen = np.zeros(reach.shape[1]), list[int]()
    for _ in range(min(count, len(reach))):
        gains = np.maximum(reach, covered).sum(1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = np.maximum(covered, reach[chosen[-1]])
    return chosen


def _candidates(
    run: Run, contract: Contract, seen: list[Arrays], count: int, seed: int
) -> Iterator[tuple[Arrays, Arrays]]:
    """Yields inputs with their outputs. A state is what the model itself made of the candidates before."""
    random, free, earlier = np.random.default_rng(seed), free_inputs(contract), None
    columns = zip(contract.inputs, zip(*seen, strict=True), strict=True)
    distributions = {tensor.name: Distribution.of(list(column)) for tensor, column in columns if tensor in free}

    def draw(_: int) -> Arrays:
        if contract.text:  # the distribution of each position's ids would spell out what all the samples begin with
            return random_tokens(contract, random)
        return with_state({name: own.draw(random) for name, own in distributions.items()}, contract)

    with ThreadPoolExecutor(1) as helper:  # it draws while the model runs. One thread keeps the draws in order
        for drawn in helper.map(draw, range(count)):
            inputs = fed_back(drawn, earlier, contract) if earlier else drawn
            try:
                outputs = run(inputs)
            except Exception:  # values that are each valid may not fit together; each runtime has its own error types
                continue
            if all(np.isfinite(array).all() for array in outputs):
                yield inputs, (earlier := outputs)


def _reach(outputs: Arrays) -> np.ndarray:
    """For each candidate, how far each channel of this output rises and falls. Each axis may be that of channels."""
    if len({array.shape for array in outputs}) > 1 or not outputs[0].size:  # a row for each object that was found
        return np.array([[np.log1p(array.size)] for array in outputs])
    shape, parts = (1, *outputs[0].shape), []
    for axis in [axis for axis, size in enumerate(shape) if size > 1] or [0]:
        highs, lows, some = zip(*(_by_channel(array.reshape(shape), axis) for array in outputs), strict=True)
        middle = np.median(np.hstack(some), 1)
        # By its root, several half moves outweigh a whole one: a saturated score hides what happens before it.
        moves = np.sqrt(np.maximum(np.hstack([np.stack(highs) - middle, middle - np.stack(lows)]), 0))
        parts.append(moves / (moves.max(0).sum() or 1))
    return np.hstack(parts)


def _by_channel(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the highest and the lowest value of each channel, and a row with some of its values."""
    rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).astype(np.float32, copy=False)
    step = 1 + max(rows.shape[1] // 256, rows.size // _FOR_A_MEDIAN)
    return rows.max(1), rows.min(1), rows[:, ::step].copy()


def _distance(one: Arrays, other: Arrays, contract: Contract) -> list[float]:
    parts = errors_by_part([one], [other], contract.source_outputs)
    return [np.nan_to_num(error_sizes(errors)[1]) if errors else 0 for _, errors in parts]


def _nudged(inputs: Arrays, is_integer: bool, random: np.random.Generator) -> Arrays:
    """Moves each value by a part of the step to which the file rounds it."""
    share = 1 / 1024 if is_integer else 1e-6
    return [
        (x + random.uniform(-share, share, x.shape) * np.ptp(x)).astype(x.dtype) if _is_continuous(x) else x
        for x in inputs
    ]


def save_golden(out: Path, label: str, contract: Contract, chosen: list[Arrays], run: Run) -> list[GoldenSample]:
    """Writes the inputs and the file's outputs below `out`, and returns their names."""
    samples = [golden_sample(number, label, contract) for number in range(len(chosen))]
    for names, inputs in zip(samples, chosen, strict=True):
        for name, array in zip((*names.inputs, *names.outputs), (*inputs, *run(inputs)), strict=True):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(out / name, np.asarray(array, order="C"))
    return samples


def measure_spread(
    run: Run, contract: Contract, chosen: list[Arrays], is_integer: bool, other_kernels: Run | None = None
) -> list[Spread]:
    """Measures how far each output or channel group moves when every layer rounds anew.

    That is what other kernels do, and so does a nudge to the inputs that is smaller than their own rounding. Made-up
    inputs can leave a model less sure than real ones do, so the errors that were verified on those are not enough.
    """
    random = np.random.default_rng(0)

    def sizes(moved: list[Arrays]) -> list[tuple[float, ...]]:
        parts = errors_by_part(outputs, moved, contract.source_outputs)
        return [error_sizes(errors) if errors else (0, 0, 0) for _, errors in parts]

    # A nudge often changes nothing in a small input, and such models are quick.
    outputs, times = [*map(run, chosen)], _NUDGES * (1 if sum(array.size for array in chosen[0]) > 4096 else 8)
    found = [sizes([run(_nudged(inputs, is_integer, random)) for inputs in chosen]) for _ in range(times)]
    if other_kernels:
        with contextlib.suppress(RuntimeError, ValueError):  # they may lack what the default ones have
            found.append(sizes([*map(other_kernels, chosen)]))
    # With a channel's error, the tolerance rests mostly on this measurement, so that has to be complete.
    is_whole = is_integer and other_kernels and all(any(map(_is_continuous, inputs)) for inputs in chosen)
    worst = np.nan_to_num(found, posinf=0).max(0).tolist()
    return [Spread(largest, mean, channel if channel and is_whole else None) for largest, mean, channel in worst]


def with_plain_kernels(path: Path, contract: Contract, beside: Path | None = None) -> Run:
    """Returns a function that runs a TFLite file without XNNPACK."""
    return lambda inputs: Model(open_runner("tflite", path, contract, 1, beside, xnnpack=False)).run(inputs)


def _is_continuous(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and not np.array_equal(array, np.rint(array))
