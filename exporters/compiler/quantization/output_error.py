"""One number for how far a model's outputs lie from the float model's, weighted as the outputs are used."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...evaluation.anatomy import FIRING, Anatomy, Part, as_real, typical, without_masks
from ...evaluation.tables import Table, survey
from ...inference.decoding.restore import restore
from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.litert import open_interpreter
from ...records.contract import Contract
from ..tflite.flatbuffer import Graph
from .lanes import in_lanes
from .subset import Sample

Outputs = list[np.ndarray]
_LEADS = 5
_STEP = 1 / 256  # of an 8-bit score


def run_file(
    content: bytes, contract: Contract, samples: list[Sample], threads: int = STAGE_THREADS
) -> Iterator[Outputs]:
    """For a file with float inputs and outputs."""
    interpreter, _ = open_interpreter(content, threads)
    feeds, fetches = interpreter.get_input_details(), interpreter.get_output_details()
    for sample in samples:
        for detail, array in zip(feeds, sample, strict=True):
            interpreter.set_tensor(detail["index"], array.astype(detail["dtype"], copy=False))
        interpreter.invoke()
        yield as_source([interpreter.get_tensor(detail["index"]) for detail in fetches], contract)


def run_in_lanes(graph: Graph, contract: Contract, samples: list[Sample]) -> list[Outputs]:
    return in_lanes(functools.partial(run_file, graph.to_bytes(), contract), samples)


def as_source(outputs: Outputs, contract: Contract) -> Outputs:
    """Rows that were padded to a fixed number stay so."""
    pairs = zip(outputs, contract.outputs, strict=True)
    outputs = [array.transpose(np.argsort(t.permutation)) if t.permutation else array for array, t in pairs]
    return outputs if is_padded(contract) else restore(outputs, contract)


def is_padded(contract: Contract) -> bool:
    """Its number of rows depends on the data."""
    return (contract.restore or {}).get("name") == "rows" or any(tensor.varies for tensor in contract.source_outputs)


@dataclass
class _Output:
    position: int
    anatomy: Anatomy
    floor: float = 0

    def table(self, outputs: Outputs) -> np.ndarray:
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

    def __init__(self, contract: Contract, samples: list[Sample], expected: list[Outputs]) -> None:
        self.samples, self.expected, self._contract = samples, expected, contract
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

    def __call__(self, content: bytes) -> float:
        def errors(positions: list[int]) -> Iterator[float]:
            samples = [self.samples[position] for position in positions]
            return map(self.of_sample, positions, run_file(content, self._contract, samples))

        return sum(in_lanes(errors, list(range(len(self.samples)))))

    def up_to(self, enough: float, content: bytes) -> float:
        """On one thread. Once the samples so far add up to `enough`, the rest are not run."""
        error = 0.0
        for sample, outputs in enumerate(run_file(content, self._contract, self.samples, 1)):
            if (error := error + self.of_sample(sample, outputs)) >= enough:
                break
        return error

    def of_leads(self, found: list[Outputs]) -> float:
        """For a classifier: noise over signal in the gaps between each sample's highest scores."""
        if not self._terms:
            return math.inf
        output, expected, *_ = self._terms[0]
        want, have = (np.reshape(tables, (len(found), -1)) for tables in (expected, list(map(output.table, found))))
        leading = np.argsort(-want, kind="stable")[:, :_LEADS]
        signal, noise = (np.take_along_axis(values, leading, 1).std(1) for values in (want, have - want))
        return float(noise.mean() / np.sqrt(np.square(signal).mean())) if signal.any() else math.inf

    def of_sample(self, sample: int, outputs: Outputs) -> float:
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
