"""Compares an exported graph with its module. The inputs are made up, so that other samples export nothing anew."""

import contextlib
import itertools
from dataclasses import dataclass

import numpy as np
import onnx
import torch

from ...compiler.onnx.evaluating import evaluate_each, relative_error
from ...data.other_sizes import Axes
from ...data.samples import noise_inputs
from ...evaluation.numerics import Comparison
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.verdict import MOST_ROUNDING, judged_parts
from .packed_sequences import UNPACK
from .patching import Exportable
from .watching import Place, Watch

Arrays = list[np.ndarray]
# The gains and shifts of noise that lead a model down its other branches.
_VARIATIONS = (0.01, 0), (0.3, 0), (3, 0), (100, 0), (1, 2), (1, -2)
_MOST_FLIPPED = 0.1  # in a model that rounds, the last bit of a sum can move a value by a whole step


@dataclass(frozen=True)
class _Run:
    inputs: Arrays
    outputs: Arrays
    watch: Watch


class ExportCheck:
    """Runs the module on the example and on noise. Raises InputError if it draws random numbers."""

    def __init__(self, module: Exportable, contract: Contract, example: Arrays, axes: Axes) -> None:
        self._module, self._contract = module, contract
        first = self._run(example)
        if first.watch.draws:
            self._refuse_if_random(first)
        others = [self._noise(1), *([self._doubled(example, axes)] if axes else [])]
        if first.watch.reads:
            others += [self._noise(seed, *variation) for seed, variation in enumerate(_VARIATIONS, 2)]
        self._runs = [first]
        for inputs in others:
            with contextlib.suppress(Exception):  # a model may refuse what is unlike its data
                self._runs.append(self._run(inputs))

    @property
    def branching(self) -> list[Place]:
        """The places where Python reads a value that depends on the inputs. A trace keeps only the example's."""
        first, *others = (run.watch.reads for run in self._runs)
        parted = (next((a[0] for a, b in zip(first, reads, strict=False) if a != b), None) for reads in others)
        return list(dict.fromkeys(filter(None, parted)))

    @property
    def unpacks(self) -> Place | None:
        """Where the module pads a packed sequence, if it does."""
        return self._runs[0].watch.functions.get(UNPACK)

    def error_of(self, model: onnx.ModelProto) -> float | None:
        """The graph's largest relative error, or None if that is only rounding. Raises if it does not run."""
        names, used = [tensor.name for tensor in self._contract.inputs], {value.name for value in model.graph.input}
        feeds = [list(itertools.compress(run.inputs, map(used.__contains__, names))) for run in self._runs]
        try:
            results = evaluate_each(model, feeds)
        except Exception:  # ONNX Runtime's errors share no base class
            evaluate_each(model, feeds[:1])
            return np.inf
        error = max(self._error(run.outputs, [*found.values()]) for run, found in zip(self._runs, results, strict=True))
        rounds = any(node.op_type in ("QuantizeLinear", "Round") for node in model.graph.node)
        return error if error > (_MOST_FLIPPED if rounds else MOST_ROUNDING) else None

    def _error(self, expected: Arrays, found: Arrays) -> float:
        if not all(np.isfinite(array).all() for array in expected):
            return 0
        if (error := max(map(relative_error, expected, found))) <= MOST_ROUNDING:
            return error
        (comparison := Comparison(self._contract.outputs)).add(expected, found)  # it pairs rows that changed places
        return error if comparison.problems else max(part.relative_error for part in judged_parts(comparison.summary()))

    def _run(self, inputs: Arrays) -> _Run:
        tensors = [torch.tensor(array) for array in inputs]
        with torch.no_grad(), Watch(self._module.wrapped) as watch:
            outputs = self._module(*tensors)
        return _Run(inputs, [output.numpy().copy() for output in outputs], watch)

    def _noise(self, seed: int, gain: float = 1, shift: float = 0) -> Arrays:
        return [x * gain + shift if x.dtype.kind == "f" else x for x in noise_inputs(self._contract, seed)]

    def _doubled(self, example: Arrays, axes: Axes) -> Arrays:
        """The example with each dynamic axis twice as long."""
        doubled = []
        for tensor, x in zip(self._contract.inputs, example, strict=True):
            free = {int(axis) % x.ndim for axis in axes.get(tensor.name, ())}
            doubled.append(np.tile(x, [2 if axis in free else 1 for axis in range(x.ndim)]))
        return doubled

    def _refuse_if_random(self, first: _Run) -> None:
        again = (self._run(first.inputs).outputs for _ in range(3))
        if any(max(map(relative_error, first.outputs, outputs)) for outputs in again):
            place, function = first.watch.draws[0]
            remedy = (
                "Pass training=self.training to that function." if "dropout" in function else "Make the noise an input."
            )
            raise InputError(
                f"The model draws random numbers in {place}, with {function}. Its result depends on chance, so no "
                f"file could be compared with it. {remedy}"
            )
