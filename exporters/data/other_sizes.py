"""Samples with other sizes along a model's dynamic axes, made by joining and cutting real ones."""

import itertools

import numpy as np

from ..engine.stage import Job
from ..records.contract import Contract
from ..records.errors import InputError, suggest
from ..records.files import write_json
from ..records.samples import Sample, SampleIndex
from .samples import read_samples, write_sample

_SAMPLES, _COARSEST_STRIDE = 4, 64
Axes = dict[str, dict[str, str]]


def checked_axes(axes: Axes, contract: Contract) -> Axes:
    """With each axis counted from the front."""
    shapes, sizes, checked = {tensor.name: tensor.shape for tensor in contract.inputs}, dict[str, int](), Axes()
    for name, own in axes.items():
        if name not in shapes:
            raise InputError(f"onnx.dynamic_axes: the model has no input '{name}'. {suggest(name, shapes)}")
        for axis, size in own.items():
            if axis not in map(str, range(-len(shape := shapes[name]), len(shape))) or not size.isidentifier():
                raise InputError(
                    f"onnx.dynamic_axes.{name} has {axis}:{size}. Give an axis of {shape} and a name, as in 0:batch."
                )
            if sizes.setdefault(size, shape[int(axis)]) != shape[int(axis)]:
                raise InputError(f"onnx.dynamic_axes calls axes of different sizes '{size}'. Name them apart.")
            checked.setdefault(name, {})[str(int(axis) % len(shape))] = size
    return checked


def resize(job: Job, axes: Axes, stated: dict[str, list[int]], turn: int) -> None:
    contract = Contract.read(job.inputs["contract"])
    axes, shapes = checked_axes(axes, contract), {tensor.name: tensor.shape for tensor in contract.inputs}
    now = {size: shapes[name][int(axis)] for name, own in axes.items() for axis, size in own.items()}
    # Neighbours move in opposite ways, so that a height and a width that were equal no longer are.
    sizes = {
        size: stated[size][turn] if size in stated else _other_sizes(now[size])[(turn + n) % 2]
        for n, size in enumerate(now)
    }
    real = list(itertools.islice(read_samples(job.inputs["samples"], contract), _SAMPLES))
    with (job.out / "samples.bin").open("wb") as stream:
        for first in range(len(real)):
            turned, wanted = (
                real[first:] + real[:first],
                ({int(a): sizes[s] for a, s in axes.get(name, {}).items()} for name in shapes),
            )
            write_sample(stream, [_joined([sample[n] for sample in turned], own) for n, own in enumerate(wanted)])
    origin = f"onnx.other_sizes ({', '.join(f'{name}={size}' for name, size in sizes.items())})"
    samples = [Sample(f"sample {number}") for number in range(len(real))]
    write_json(job.out / "index.json", SampleIndex(origin, None, samples, is_scored=False))


def _other_sizes(size: int) -> tuple[int, int]:
    """They stay multiples of any stride that the size is one of."""
    step = min(size & -size, _COARSEST_STRIDE)
    return (size - step, size + step) if size > 2 * step else (size + step, size + 2 * step)


def _joined(arrays: list[np.ndarray], sizes: dict[int, int]) -> np.ndarray:
    joined = np.concatenate(arrays, min(sizes)) if sizes else arrays[0]
    for axis, size in sizes.items():
        joined = joined.take(range(size), axis, mode="wrap")
    return joined
