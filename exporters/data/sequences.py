"""Samples for a model with state: whole sequences, in order. An array file or a folder of pictures is one."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..records.contract import Contract, Tensor, shape_in_source
from ..records.errors import InputError
from ..records.samples import Choice, Sample
from .array_files import open_arrays
from .arrays import as_input, count_rows, read_rows
from .images import read_image
from .preprocessing import fit, to_input
from .selection import select

Step = tuple[Sample, dict[str, np.ndarray]]  # its inputs by name. Only a first step may have the state among them


def free_inputs(contract: Contract) -> list[Tensor]:
    """Those that no output feeds."""
    return [tensor for tensor in contract.inputs if tensor.name not in contract.state]


def with_state(given: dict[str, np.ndarray], contract: Contract) -> list[np.ndarray]:
    """Every input, in order. A state that is not given is zero."""
    return [
        given[t.name] if t.name in given else np.zeros(shape_in_source(t), "float32" if t.scale else t.dtype)
        for t in contract.inputs
    ]


def fed_back(inputs: list[np.ndarray], earlier: list[np.ndarray], contract: Contract) -> list[np.ndarray]:
    """The inputs of a step, with the state that the outputs of the step before hold."""
    outputs = dict(zip((tensor.name for tensor in contract.source_outputs), earlier, strict=True))
    return [
        outputs[contract.state[tensor.name]] if tensor.name in contract.state else array
        for tensor, array in zip(contract.inputs, inputs, strict=True)
    ]


def array_steps(files: dict[str, Path], contract: Contract, choice: Choice) -> Iterator[Step]:
    names, lengths = list(files), [count_rows([path]) for path in files.values()]
    for index in choose_sequences(lengths, choice):
        path, first_row = files[names[index]], sum(lengths[:index])
        with open_arrays(path) as arrays:
            has_all = f"arr_{len(contract.inputs) - 1}" in arrays
            given = [t for t in contract.inputs if has_all or t.name in arrays or t.name not in contract.state]
        rows = read_rows([path], range(lengths[index]), {tensor.name: tensor.shape for tensor in given})
        for step, row in enumerate(rows):
            named = {
                t.name: as_input(array, t)
                for t, array in zip(given, row, strict=True)
                if not step or t.name not in contract.state
            }
            yield Sample(f"{names[index]}, step {step}", row=first_row + step, step=step), named


def picture_steps(files: dict[str, Path], contract: Contract, choice: Choice) -> Iterator[Step]:
    if not (how := contract.preprocessing) or free_inputs(contract) != contract.inputs[:1]:
        raise InputError(
            "The samples are images, but the model takes more than a picture and its state. Give the samples as an "
            ".npz file with one array for each input."
        )
    rows = {name: row for row, name in enumerate(files)}
    folders = [list(own) for _, own in itertools.groupby(files, lambda name: name.rpartition("/")[0])]
    for index in choose_sequences([len(folder) for folder in folders], choice):
        for step, name in enumerate(sorted(folders[index], key=lambda name: (len(name), name))):  # 9 before 10
            image = read_image(files[name], how.channels)
            sample = Sample(name, list(image.shape[:2]), rows[name], step)
            yield sample, {contract.inputs[0].name: to_input(fit(image, how), how)}


def choose_sequences(lengths: list[int], choice: Choice) -> list[int]:
    """Draws as many sequences as make up the count of steps."""

    def sequences(steps: int | None) -> int | None:
        return steps and -(-steps * len(lengths) // sum(lengths))

    return select(len(lengths), sequences(choice.count), sequences(choice.avoiding), holds_out=choice.holds_out)
