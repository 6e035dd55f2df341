"""Makes a case ready to run. Its samples and the original's outputs are kept in WORK/prepared, and made only once."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import portalocker

from edgebake.records.contract import Contract, Tensor
from tools.benchmark.quantizers import OnnxJob
from tools.benchmark.scorecard.cases import CASES
from tools.benchmark.scorecard.measures import Arrays
from tools.benchmark.scorecard.origins import folder_of, verify
from tools.benchmark.scorecard.samples import CALIBRATION, SHOWN, Pictures, Singing

_SMALL_SET = 160


def split(count: int, draw: int, shown_apart: bool = False) -> tuple[list[int], list[int], list[int]]:
    """The numbers of the samples that calibrate, that edgebake verifies on, and that judge.

    With `shown_apart`, the samples that a build may see come first, and no draw mixes them with the others.
    """
    order = np.arange(count)
    if draw:
        np.random.default_rng(draw).shuffle(order[:SHOWN] if shown_apart else order)
    # A small set is judged on the samples of edgebake's own verification too, which decide nothing but a verdict.
    judged = order[CALIBRATION if count < _SMALL_SET else SHOWN :]
    return order[:CALIBRATION].tolist(), order[CALIBRATION:SHOWN].tolist(), judged.tolist()


class Prepared:
    """All of a case's samples, and the original's outputs on them, mapped from disk."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.case, home = CASES[name], folder_of(name, data)
        self.source, recipe = home / "models" / f"{name}.onnx", self.case.samples
        facts = [verify(self.source), repr(recipe)]
        if not isinstance(recipe, Pictures):
            facts.append(verify(home / "arrays" / recipe.file))
        facts += [Path(__file__).with_name(module).read_text() for module in ("samples.py", "pictures.py")]
        folder = work / "prepared" / f"{name}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:12]}"
        folder.parent.mkdir(parents=True, exist_ok=True)
        with portalocker.Lock(folder.with_suffix(".lock"), flags=portalocker.LOCK_EX):
            if not (folder / "names.json").is_file():
                _record(self.source, recipe.read(data if isinstance(recipe, Pictures) else home), folder)
        self.input_names, self.output_names = json.loads((folder / "names.json").read_text())
        self.inputs = _rows(folder, "input", len(self.input_names))
        self.outputs = _rows(folder, "output", len(self.output_names))


def _record(source: Path, samples: list[Arrays], folder: Path) -> None:
    """Writes an array for each input and output, and last of all their names."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Fused integer kernels saturate on some processors, which the graph as written does not.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    types = {value.name: np.float16 if "float16" in value.type else None for value in session.get_inputs()}
    feeds = ({name: np.asarray(x, types[name]) for name, x in zip(types, sample, strict=True)} for sample in samples)
    outputs = [[np.asarray(y, np.float32) for y in session.run(None, feed)] for feed in feeds]
    for side, rows in {"input": samples, "output": outputs}.items():
        for number, column in enumerate(zip(*rows, strict=True)):
            np.save(folder / f"{side}{number}.npy", np.stack(column))
    (folder / "names.json").write_text(json.dumps([list(types), [value.name for value in session.get_outputs()]]))


def _rows(folder: Path, side: str, count: int) -> list[Arrays]:
    columns = [np.load(folder / f"{side}{number}.npy", mmap_mode="r") for number in range(count)]
    return [list(map(np.asarray, row)) for row in zip(*columns, strict=True)]


class Trial:
    """One draw of a case: the job that contenders get, and the samples that judge them."""

    def __init__(self, prepared: Prepared, folder: Path, draw: int = 0) -> None:
        self.case, samples = prepared.case, prepared.inputs
        calibration, verification, judged = split(len(samples), draw, isinstance(self.case.samples, Singing))
        self.samples = [samples[number] for number in judged]
        self._expected = [prepared.outputs[number] for number in judged]
        named_inputs = zip(prepared.input_names, samples[0], strict=True)
        named_outputs = zip(prepared.output_names, prepared.outputs[0], strict=True)
        inputs = [Tensor(name, list(x.shape), x.dtype.name) for name, x in named_inputs]
        outputs = [Tensor(name, list(y.shape)) for name, y in named_outputs]
        self.job = OnnxJob(prepared.source, Contract(inputs, outputs, outputs), folder)
        self.job.save_samples([samples[n] for n in calibration], [samples[n] for n in verification])

    def score(self, found: list[Arrays]) -> float:
        measure = self.case.measure
        expected, found = (list(map(measure.answer, self.samples, side)) for side in (self._expected, found))
        return round(measure.of(expected, found), 1)
