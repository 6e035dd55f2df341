"""A finished build's INT8 file, with what it takes to judge another file in its place."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edgebake.config.sections import Limits
from edgebake.data.samples import read_samples
from edgebake.evaluation.comparison import compare
from edgebake.evaluation.examination import examine
from edgebake.evaluation.excerpts import SampleOutputs, read_outputs
from edgebake.evaluation.judging import judge, what_counts
from edgebake.evaluation.predictions import read_predictions
from edgebake.evaluation.reference import prediction_of
from edgebake.evaluation.tasks import METRICS
from edgebake.inference.decoding.restore import restore
from edgebake.inference.runtimes.litert import LiteRtRunner
from edgebake.inference.runtimes.pieces import PiecesRunner
from edgebake.planner.plan import make_plan
from edgebake.records.files import read_record
from edgebake.records.manifest import read_artifact
from edgebake.records.samples import SampleIndex
from edgebake.records.verdict import AGREEMENT, CheckResult, Scores
from edgebake.workflows.building import running
from edgebake.workflows.output.recipes import recipe_of

TARGET = "tflite_int8"
Arrays = list[np.ndarray]
# From a build's folder: the inputs of some samples, and the task's score of a model's outputs for them.
Scorer = Callable[[Path], tuple[list[Arrays], Callable[[list[Arrays]], float]] | None]


class Build:
    def __init__(self, out: Path, scorer: Scorer | None) -> None:
        artifact, recipe = read_artifact(out, TARGET), recipe_of(out)
        self._out = out
        self.contract, self.content = artifact.contract, (out / artifact.path).read_bytes()
        self._limits = Limits(recipe.target[TARGET], f"target.{TARGET}", is_float=False)
        originals = make_plan(recipe).deliverables[0].pipeline.originals
        name = next(iter(originals.sets))
        with running(recipe) as run:
            run.run([reference := originals.reference(name)])
            files = {key: run.path(output) for key, output in originals.expected(name).items()}
            self._index = read_record(files["index"], SampleIndex).samples
            self.inputs = list(read_samples(files["samples"], self.contract))
            self._expected = list(read_outputs(files["outputs"]))
            self._predictions = list(read_predictions(run.path(reference / "predictions.bin")))
        own = scorer(out) if scorer else None
        self.scored_inputs = own[0] if own else self.inputs
        self._score = own[1] if own else self._agreement

    def run(self, content: bytes, inputs: list[Arrays]) -> list[Arrays]:
        """Runs `content` in place of the file, between its float front and tail if it has any."""
        opened, contract = partial(LiteRtRunner, content, threads=1), self.contract
        runner = PiecesRunner(contract, opened, self._out) if contract.pieces else opened(contract)
        return [runner.run(sample) for sample in inputs]

    def score(self, outputs: list[Arrays]) -> float:
        return float(self._score([restore(sample, self.contract) for sample in outputs]))

    def failed_checks(self, outputs: list[Arrays]) -> set[str]:
        """The checks that keep these outputs from passing. One that is only undecided ends in a question mark."""
        outputs = [restore(sample, self.contract) for sample in outputs]
        found = map(SampleOutputs.of, self.inputs, outputs, (sample.is_whole for sample in self._expected))
        measured = examine(self.contract.source_outputs, lambda: self._expected, found)
        judged = what_counts(measured, self.contract, self._limits)
        checks, _ = judge(
            self.contract.task, judged, self._scores(outputs), self._limits, None, self.contract.task_is_guess
        )
        return {c.name + "?" * bool(c.doubt) for c in checks if c.status == CheckResult.failed or c.doubt}

    def _scores(self, outputs: list[Arrays]) -> Scores:
        found = (prediction_of(arrays, self.contract, s.size) for arrays, s in zip(outputs, self._index, strict=True))
        sizes: Any = [sample.size for sample in self._index if sample.size] or None
        names = [sample.name for sample in self._index]
        return msgspec.convert(compare(self.contract.task, self._predictions, found, names=names, sizes=sizes), Scores)

    def _agreement(self, outputs: list[Arrays]) -> float:
        return self._scores(outputs).metrics[AGREEMENT + METRICS[self.contract.task][0]].value or 0.0
