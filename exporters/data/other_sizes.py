"""Samples with other sizes along a model's dynamic axes, made by joining and cutting real ones."""

import itertools
import math

import numpy as np

from ..engine.stage import Job
from ..records.contract import Contract
from ..records.errors import InputError, suggest
from ..records.files import read_record, write_json
from ..records.samples import Sample, SampleIndex
from .samples import read_samples, write_sample

_COARSEST_STRIDE = 64
_FEW, _ENOUGH_FOR_INTEGERS = 4, 32  # samples
_MOST_VALUES = 2**23  # in the inputs and outputs of one size, once there are a few samples
Axes = dict[str, dict[str, str]]


def checked_axes(axes: Axes, contract: Contract, key: str = "onnx.dynamic_axes") -> Axes:
    """With each axis counted from the front."""
    shapes, sizes, checked = {tensor.name: tensor.shape for tensor in contract.inputs}, dict[str, int](), Axes()
    for name, own in axes.items():
        if name not in shapes:
            raise InputError(f"{key}: the model has no input '{name}'. {suggest(name, shapes)}")
        for axis, size in own.items():
            if axis not in map(str, range(-len(shape := shapes[name]), len(shape))) or not size.isidentifier():
                raise InputError(f"{key}.{name} has {axis}:{size}. Give an axis of {shape} and a name, as in 0:batch.")
            if sizes.setdefault(size, shape[int(axis)]) != shape[int(axis)]:
                raise InputError(f"{key} calls axes of different sizes '{size}'. Name them apart.")
            checked.setdefault(name, {})[str(int(axis) % len(shape))] = size
    return checked


def example_sizes(contract: Contract, axes: Axes | None = None) -> dict[str, int]:
    """By its name, the size that each dynamic axis has in the contract. Without `axes`, they are the contract's own."""
    shapes = {tensor.name: tensor.source_shape for tensor in contract.inputs}
    return {
        size: shapes[name][int(a)] for name, own in (axes or contract.dynamic_axes).items() for a, size in own.items()
    }


def resize(job: Job, axes: Axes, stated: dict[str, list[int]], turn: int) -> None:
    contract = Contract.read(job.inputs["contract"])
    now = example_sizes(contract, axes := checked_axes(axes, contract))
    # Neighbours move in opposite ways, so that a height and a width that were equal no longer are.
    sizes = {
        size: stated[size][turn] if size in stated else _other_sizes(now[size])[(turn + n) % 2]
        for n, size in enumerate(now)
    }
    _write_resized(job, contract, axes, sizes, "onnx.other_sizes", _FEW)


def resize_as_chosen(job: Job, axes: Axes, turn: int) -> None:
    """Writes the samples for one of the choices in the input `sizes`."""
    contract, sizes = (
        Contract.read(job.inputs["contract"]),
        read_record(job.inputs["sizes"], list[dict[str, int]])[turn],
    )
    _write_resized(job, contract, checked_axes(axes, contract), sizes, "tflite.other_sizes", _ENOUGH_FOR_INTEGERS)


def _write_resized(job: Job, contract: Contract, axes: Axes, sizes: dict[str, int], key: str, most: int) -> None:
    """Each sample is the model's whole inputs, whatever its batch."""
    real, samples, values = list(itertools.islice(read_samples(job.inputs["samples"], contract), most)), [], 0
    given, made = (sum(abs(math.prod(t.shape)) for t in side) for side in (contract.inputs, contract.source_outputs))
    growth = 1 + made // given
    with (job.out / "samples.bin").open("wb") as stream:
        for first in range(len(real)):
            if first >= _FEW and values > _MOST_VALUES:
                break
            write_sample(stream, arrays := resized(real[first:] + real[:first], contract, axes, sizes))
            samples.append(Sample(f"sample {first}"))
            values += sum(array.size for array in arrays) * growth
    origin = f"{key} ({', '.join(f'{name}={size}' for name, size in sizes.items())})"
    write_json(job.out / "index.json", SampleIndex(origin, None, samples, is_scored=False))


def resized(samples: list[list[np.ndarray]], contract: Contract, axes: Axes, sizes: dict[str, int]) -> list[np.ndarray]:
    """One sample of these sizes, which starts with the first of the given ones."""
    wanted = ({int(a): sizes[name] for a, name in axes.get(t.name, {}).items()} for t in contract.inputs)
    return [_joined([sample[position] for sample in samples], own) for position, own in enumerate(wanted)]


def _other_sizes(size: int) -> tuple[int, int]:
    """They stay multiples of any stride that the size is one of."""
    step = min(size & -size, _COARSEST_STRIDE)
    return (size - step, size + step) if size > 2 * step else (size + step, size + 2 * step)


def _joined(arrays: list[np.ndarray], sizes: dict[int, int]) -> np.ndarray:
    if not sizes:
        return arrays[0]
    joined = np.concatenate(arrays[: 1 + sizes[min(sizes)] // arrays[0].shape[min(sizes)]], min(sizes))
    for axis, size in sizes.items():
        joined = joined.take(range(size), axis, mode="wrap")
    return joined
