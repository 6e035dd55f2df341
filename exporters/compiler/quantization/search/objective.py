"""One number for how far a model's outputs lie from the float model's, weighted as the outputs are used."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....evaluation.anatomy import FIRING, Anatomy, Part, as_real, typical, without_masks
from ....evaluation.tables import Table, survey
from ....inference.decoding.restore import restore
from ....records.contract import Contract
from ...ir.graph import Graph
from ...tflite.running import Session
from ..running import Arrays, Sessions
from ..statistics import MASKED

_NUDGE = np.float32(1e-4)  # of an output's largest value: far above float32's rounding, and far below 8 bits'
_OTHER_CLASS = 1e3  # as a squared distance between rows, in spreads
_RARE = 1 / 20  # of the rows. A detector fires on a few in a thousand, and a mask on a third of its pixels
_STEP = 1 / 256  # of an 8-bit score


def decibels(error: float) -> float:
    """The SQNR that a ratio of noise to signal stands for."""
    return round(-20 * math.log10(min(max(error, 1e-10), 1e10)), 1)


def source_outputs(graph: Graph, contract: Contract, samples: list[Arrays]) -> list[Arrays]:
    """Runs a graph with float inputs and outputs, and returns each sample's outputs as the source model has them."""
    return Sessions(graph).map_outputs(lambda _, outputs: as_source(outputs, contract), samples)


def as_source(outputs: Arrays, contract: Contract) -> Arrays:
    """Gives outputs the source model's layout. Rows that were padded to a fixed number stay so."""
    pairs = zip(outputs, contract.outputs, strict=True)
    outputs = [array.transpose(np.argsort(t.permutation)) if t.permutation else array for array, t in pairs]
    return outputs if is_padded(contract) else restore(outputs, contract)


def is_padded(contract: Contract) -> bool:
    """Whether the number of an output's rows depends on the data."""
    return (contract.restore or {}).get("name") == "rows" or any(tensor.varies for tensor in contract.source_outputs)


@dataclass(eq=False)
class _Output:
    position: int
    anatomy: Anatomy
    floor: float = 0

    def table(self, outputs: Arrays) -> np.ndarray:
        table = self.anatomy.table(as_real(outputs[self.position]))
        if self.anatomy.rows == 1 and len(scores := self.anatomy.scores):
            # A few near-certain scores say little, and the logits behind them say more.
            table, sure = table.copy(), table[:, scores].clip(_STEP, 1 - _STEP)
            logits = np.log(sure if self.anatomy.is_distribution else sure / (1 - sure))
            table[:, scores] = logits - logits.mean() * self.anatomy.is_distribution
        elif self.anatomy.is_distribution:
            table = np.sqrt(table.clip(0))
        elif self.floor:  # how the many scores that nobody looks at are rounded would drown the rest
            table = table.copy()
            table[:, self.anatomy.scores] = np.maximum(table[:, self.anatomy.scores], self.floor)
        return table


class OutputError:
    """Noise over signal, averaged over the parts of the outputs. A detector's rows count as much as they fire."""

    def __init__(self, contract: Contract, samples: list[Arrays], expected: list[Arrays]) -> None:
        self.samples, self.expected, self.contract = samples, expected, contract
        self.tensors = contract.outputs if is_padded(contract) else contract.source_outputs
        self._terms, self._tables = [], dict[_Output, np.ndarray]()
        self.is_sparse = False  # only the few rows that fire count
        self._ranked: list[list[_Output]] = []
        for table in survey(self.tensors, lambda: expected):
            outputs = [_Output(position, anatomy) for position, anatomy in table.outputs.items()]
            for output in (output for output in outputs if len(output.anatomy.scores)):
                highest = max(output.table(sample)[:, output.anatomy.scores].max() for sample in expected)
                output.floor = FIRING / 2 * bool(highest > 2 * FIRING)
            values = {output.position: np.stack([output.table(sample) for sample in expected]) for output in outputs}
            self._ranked += [outputs] if table.is_ranked else []
            self._tables |= {output: values[output.position] for output in outputs}
            strength, floor = table.strength(values), max(output.floor for output in outputs)
            firing = None if strength is None else np.square(strength) * (strength > floor)
            self.is_sparse |= firing is not None and bool(np.mean(firing > 0) < _RARE)
            self._terms += [
                (output, values[output.position], rows, weights)
                for output in outputs
                for rows, weights in _weights(table, output.position, values[output.position], firing)
            ]

    @classmethod
    def against(cls, reference: Graph, contract: Contract, samples: list[Arrays]) -> Self:
        """The measure that expects this float graph's outputs on these samples."""
        return cls(contract, samples, source_outputs(reference, contract, samples))

    def __call__(self, graph: Graph) -> float:
        """The graph's error on all samples."""
        return float(self.each_sample([self], graph)[0].mean())

    @staticmethod
    def each_sample(
        objectives: "list[OutputError]", graph: Graph, keep: Callable[[int, Arrays], None] = lambda *_: None
    ) -> list[np.ndarray]:
        """For each objective, the graph's error on each of its samples. Their mean is its error on all.

        `keep` is shown the position and the outputs of each of the first objective's samples.
        """
        places = [(objective, index) for objective in objectives for index in range(len(objective.samples))]

        def error(position: int, outputs: Arrays) -> float:
            objective, index = places[position]
            outputs = as_source(outputs, objective.contract)
            if objective is objectives[0]:
                keep(index, outputs)
            return objective.of_sample(index, outputs) * len(objective.samples)

        errors = Sessions(graph).map_outputs(error, [objective.samples[index] for objective, index in places])
        return np.split(np.array(errors), len(objectives))

    def up_to(self, enough: float, graph: Graph) -> float:
        """The graph's error, on one thread. Once the samples so far add up to `enough`, the rest are not run."""
        session, error = Session(graph, threads=1), 0.0
        for position, sample in enumerate(self.samples):
            if (error := error + self.of_sample(position, as_source(session.run(sample), self.contract))) >= enough:
                break
        return error

    def curvature(self, sample: int, outputs: Arrays) -> Arrays:
        """For each element of the graph's `outputs` on this sample, the error's power for a change of 1 in it.

        It is measured, since the host may still have to decode those outputs.
        """
        random, found = np.random.default_rng(0), []
        for position, (array, tensor) in enumerate(zip(outputs, self.contract.outputs, strict=True)):
            found.append(np.zeros(array.shape, np.float32))
            if array.dtype.kind != "f" or not (step := _NUDGE * np.abs(array).max(initial=0, where=array > MASKED)):
                continue
            nudged = array + step * (2 * random.integers(0, 2, array.shape, np.int8) - 1)
            changed = as_source([*outputs[:position], nudged, *outputs[position + 1 :]], self.contract)
            order = tensor.permutation or list(range(array.ndim))
            shape = [array.shape[axis] for axis in np.argsort(order)]
            for output, powers in self._powers(sample, changed).items():
                if powers.any():
                    moved = (output.table(changed) != self._tables[output][sample]).any(1)
                    found[-1] += _spread(output.anatomy, powers / step**2, moved, shape).transpose(order)
        return found

    def _powers(self, sample: int, outputs: Arrays) -> dict["_Output", np.ndarray]:
        """Each element's share of the error's power, as a table for each output."""
        found: dict[_Output, np.ndarray] = {}
        for output, expected, rows, weights in self._terms:
            want, have = without_masks(expected[sample], output.table(outputs))
            share = np.square(have - want) * np.outer(rows[sample], weights / len(self._terms))
            found[output] = found.get(output, 0) + share
        return found

    def _paired(self, sample: int, outputs: Arrays) -> "dict[_Output, np.ndarray]":
        """The outputs as tables. Where rows are ranked, each is paired with the nearest of its class, if any."""
        tables = {output: output.table(outputs) for output in self._tables}
        for members in self._ranked:
            sides = [(output.anatomy, self._tables[output][sample], tables[output]) for output in members]
            is_other_class = np.any([_classes_differ(*side) for side in sides], 0)
            nearest = np.argmin(sum(_distances(*side) for side in sides) + _OTHER_CLASS * is_other_class, 1)
            is_lost = is_other_class.all(1)
            for output in members:
                tables[output] = tables[output][nearest]
                tables[output][np.ix_(is_lost, output.anatomy.scores)] = output.floor
        return tables

    def of_sample(self, sample: int, outputs: Arrays) -> float:
        """The share of the error that these outputs have, for the sample at this position."""
        error, squares, tables = 0.0, {}, self._paired(sample, outputs)
        for output, expected, rows, weights in self._terms:
            if output.position not in squares:
                want, have = without_masks(expected[sample], tables[output])
                squares[output.position] = np.square(have - want)
            error += float(rows[sample] @ squares[output.position] @ weights)
        # A root, so that no one sample decides. The sum over the samples is then the error's size, not its power.
        return math.sqrt(error / max(len(self._terms), 1) / len(self.samples)) if math.isfinite(error) else math.inf


def _measured_channels(anatomy: Anatomy) -> np.ndarray:
    """All but those that hold class numbers."""
    return np.array([channel for part in anatomy.parts for channel in part.channels], int)


def _distances(anatomy: Anatomy, want: np.ndarray, have: np.ndarray) -> np.ndarray:
    """The squared distance from each expected row to each row that was got, up to a constant for the expected row."""
    spread = np.sqrt(anatomy.variation) + 1e-9
    spread[anatomy.scores] = FIRING  # most scores are alike, so by their own spread they would outweigh a box's place
    expected, got = ((side / spread)[:, _measured_channels(anatomy)] for side in (want, have))
    return np.asarray(np.square(got).sum(1) - 2 * expected @ got.T)


def _classes_differ(anatomy: Anatomy, want: np.ndarray, have: np.ndarray) -> np.ndarray:
    """For each expected row and each row that was got, whether their class numbers differ."""
    numbers = np.delete(np.vstack([want, have]), _measured_channels(anatomy), 1)
    classes = np.unique(numbers, axis=0, return_inverse=True)[1].ravel() if numbers.size else np.zeros(len(numbers))
    return np.asarray(classes[: len(want), None] != classes[len(want) :])


def _spread(anatomy: Anatomy, powers: np.ndarray, moved: np.ndarray, shape: list[int]) -> np.ndarray:
    """Puts a table's powers back on the elements that they came from, as far as that can be told from the shapes."""
    if tuple(shape) == anatomy.shape:
        places = anatomy.table(np.arange(powers.size).reshape(shape)).ravel()
        return np.bincount(places, powers.ravel(), powers.size).reshape(shape)
    # A raw head's outputs become a run of the table's rows, and have those either before or after their channels.
    rows = powers.sum(1)[moved.argmax() : len(moved) - moved[::-1].argmax()]
    for axis in range(1, 0 if anatomy.is_ranked else len(shape)):
        if len(rows) in (math.prod(shape[:axis]), math.prod(shape[axis:])):
            own = [*shape[:axis], *[1] * len(shape[axis:])] if len(rows) == math.prod(shape[:axis]) else shape[axis:]
            return np.broadcast_to(rows.reshape(own) * len(rows) / math.prod(shape), shape)
    return np.full(shape, powers.sum() / math.prod(shape))


def _weights(
    whole: Table, position: int, values: np.ndarray, firing: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each part of the output, the weight of each sample's rows, and that of each channel."""
    anatomy, table, objectness = whole.outputs[position], without_masks(values, values)[0], whole.objectness(position)
    everywhere = np.ones(table.shape[:2], np.float32)
    firing = everywhere if firing is None else firing
    deviations = np.square(table - table.mean(0))
    # Class numbers have no size, but a file in which fewer of them change is the better one.
    for part in anatomy.parts or [Part("", np.arange(anatomy.width), False, False)] * (not anatomy.is_ranked):
        sets = [(part.channels, everywhere if part.holds_scores else firing)]
        if part.holds_scores and objectness is not None:
            sets = [
                (np.intersect1d(part.channels, objectness), everywhere),
                (np.setdiff1d(part.channels, objectness), firing),
            ]
        for channels, rows in sets:
            signal = np.einsum("sr,src->c", rows, deviations, dtype=np.float64)[channels]
            if not signal.sum() > 0:
                continue
            weights = np.zeros(anatomy.width, np.float32)
            if part.is_own_scale and not part.holds_scores and anatomy.rows > 1:
                weights[channels] = 1 / np.maximum(signal, typical(signal) * 1e-8) / len(channels)
            else:
                weights[channels] = 1 / signal.sum()
            yield rows, weights
