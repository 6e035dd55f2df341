"""One number for how far a model's outputs lie from the float model's, weighted as the outputs are used."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ....evaluation.anatomy import FIRING, Anatomy, Part, as_real, typical, without_masks
from ....evaluation.tables import Table, survey
from ....inference.decoding.restore import restore
from ....records.contract import Contract
from ...ir.graph import Graph
from ...tflite.running import Session
from ..running import Arrays, map_outputs

_TOP_K = 5
_STEP = 1 / 256  # of an 8-bit score


def source_outputs(graph: Graph, contract: Contract, samples: list[Arrays]) -> list[Arrays]:
    """Runs a graph with float inputs and outputs, and returns each sample's outputs as the source model has them."""
    return map_outputs(lambda _, outputs: as_source(outputs, contract), graph, samples)


def as_source(outputs: Arrays, contract: Contract) -> Arrays:
    """Gives outputs the source model's layout. Rows that were padded to a fixed number stay so."""
    pairs = zip(outputs, contract.outputs, strict=True)
    outputs = [array.transpose(np.argsort(t.permutation)) if t.permutation else array for array, t in pairs]
    return outputs if is_padded(contract) else restore(outputs, contract)


def is_padded(contract: Contract) -> bool:
    """Whether the number of an output's rows depends on the data."""
    return (contract.restore or {}).get("name") == "rows" or any(tensor.varies for tensor in contract.source_outputs)


@dataclass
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
        return np.sort(table, 0) if self.anatomy.is_ranked else table


class OutputError:
    """Noise over signal, averaged over the parts of the outputs. A detector's rows count as much as they fire."""

    def __init__(self, contract: Contract, samples: list[Arrays], expected: list[Arrays]) -> None:
        self.samples, self.expected, self.contract = samples, expected, contract
        self.tensors = contract.outputs if is_padded(contract) else contract.source_outputs
        self._terms = []
        for table in survey(self.tensors, lambda: expected):
            outputs = [_Output(position, anatomy) for position, anatomy in table.outputs.items()]
            for output in (output for output in outputs if len(output.anatomy.scores)):
                highest = max(output.table(sample)[:, output.anatomy.scores].max() for sample in expected)
                output.floor = FIRING / 2 * bool(highest > 2 * FIRING)
            values = {output.position: np.stack([output.table(sample) for sample in expected]) for output in outputs}
            strength, floor = table.strength(values), max(output.floor for output in outputs)
            firing = None if strength is None or table.is_ranked else np.square(strength) * (strength > floor)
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
        return sum(map_outputs(lambda i, got: self.of_sample(i, as_source(got, self.contract)), graph, self.samples))

    def up_to(self, enough: float, graph: Graph) -> float:
        """The graph's error, on one thread. Once the samples so far add up to `enough`, the rest are not run."""
        session, error = Session(graph, threads=1), 0.0
        for position, sample in enumerate(self.samples):
            if (error := error + self.of_sample(position, as_source(session.run(sample), self.contract))) >= enough:
                break
        return error

    def of_margins(self, found: list[Arrays]) -> float:
        """For a classifier: noise over signal in the top-k margins, the gaps between each sample's highest scores."""
        if not self._terms:
            return math.inf
        output, expected, *_ = self._terms[0]
        want, have = (np.reshape(tables, (len(found), -1)) for tables in (expected, list(map(output.table, found))))
        top = np.argsort(-want, kind="stable")[:, :_TOP_K]
        signal, noise = (np.take_along_axis(values, top, 1).std(1) for values in (want, have - want))
        return float(noise.mean() / np.sqrt(np.square(signal).mean())) if signal.any() else math.inf

    def of_sample(self, sample: int, outputs: Arrays) -> float:
        """The share of the error that these outputs have, for the sample at this position."""
        error, squares = 0.0, {}
        for output, expected, rows, weights in self._terms:
            if output.position not in squares:
                want, have = without_masks(expected[sample], output.table(outputs))
                squares[output.position] = np.square(have - want)
            error += float(rows[sample] @ squares[output.position] @ weights)
        # A root, so that no one sample decides. The sum over the samples is then the error's size, not its power.
        return math.sqrt(error / max(len(self._terms), 1) / len(self.samples)) if math.isfinite(error) else math.inf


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
