"""edgebake and the peers that start from an ONNX file and prepared samples."""

import json
import pickle
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import edgebake
from edgebake.inference.runtimes.runner import Runner, encode_inputs
from edgebake.records.contract import Contract
from tools.benchmark.environments import peer_python
from tools.benchmark.processes import GATE_FAILED, Cost, Entrant, Failed, build, environment_of, measure
from tools.benchmark.scoring import open_foreign

HERE = Path(__file__).resolve().parent
Samples = Sequence[Sequence[np.ndarray]]


@dataclass(frozen=True)
class OnnxJob:
    source: Path
    contract: Contract  # of the source
    folder: Path  # has the samples, and a folder `round` with one in it for each entrant

    @property
    def calibration(self) -> Path:
        return self.folder / "calibration.npz"

    @property
    def overrides(self) -> list[str]:
        shapes = json.dumps([tensor.shape for tensor in self.contract.inputs], separators=(",", ":"))
        samples = [f"calibration.path={self.calibration}", f"eval.path={self.folder / 'verification.npz'}"]
        return ["model=onnx", f"model.path={self.source}", f"model.input_shapes={shapes}", *samples]

    def save_samples(self, calibration: Samples, verification: Samples) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for name, samples in {"calibration": calibration, "verification": verification}.items():
            _save(self.folder / f"{name}.npz", self.contract, samples)

    def place(self, entrant: str) -> Path:
        return self.folder / "round" / entrant


def _save(file: Path, contract: Contract, samples: Samples) -> None:
    arrays: dict[str, Any] = {
        t.name: np.stack([sample[n] for sample in samples]) for n, t in enumerate(contract.inputs)
    }
    np.savez(file, **arrays)


def ours(job: OnnxJob, *changes: str, name: str = "edgebake") -> Entrant:
    """A file that fails its gate is judged like any other."""
    folder = job.place("-".join(["edgebake", *changes]))
    words = [*job.overrides, "out=out", *changes]
    return Entrant(
        name,
        folder / "out/model_int8.tflite",
        lambda: build(words, folder, allowed=(0, GATE_FAILED)),
        lambda: edgebake.load(folder / "out", "tflite_int8", threads=1),
    )


def onnx2tf(job: OnnxJob, work: Path, form: str = "per-channel") -> Entrant:
    folder, run = job.place(f"onnx2tf-{form}"), _onnx2tf(job, work, form)
    file, name = folder / "out/peer_full_integer_quant.tflite", f"onnx2tf 2, `{form}`"
    return Entrant(name, file, lambda: measure(run, folder), lambda: open_foreign(file, job.contract), True)


def onnx2tf_per_tensor(job: OnnxJob, work: Path) -> Entrant:
    """With its default, 2.6.9 refuses its own file for a model that has depthwise convolutions."""
    return onnx2tf(job, work, "per-tensor")


def _onnx2tf(job: OnnxJob, work: Path, form: str) -> list[object]:
    return [peer_python("onnx2tf2", work), HERE / "peer_onnx2tf.py", job.source, job.calibration, form]


def ai_edge_quantizer(job: OnnxJob, work: Path) -> Entrant:
    """It starts from a float TFLite file, which onnx2tf 2 makes first."""
    folder = job.place("ai-edge-quantizer")
    convert = _onnx2tf(job, work, "float")
    quantize = _ai_edge_quantizer(work, folder / "out/peer_float32.tflite", job.calibration)
    file = folder / "peer.tflite"
    return Entrant(
        "onnx2tf 2, then ai-edge-quantizer",
        file,
        lambda: measure(convert, folder).then(measure(quantize, folder)),
        lambda: open_foreign(file, job.contract),
        True,
    )


def ai_edge_quantizer_on_our_float_file(job: OnnxJob, work: Path) -> Entrant:
    """For its accuracy alone, whatever another converter would make of the model."""
    folder = job.place("ai-edge-quantizer")
    quantize = _ai_edge_quantizer(work, folder / "out/model_fp32.tflite", folder / "samples.npz")

    def in_float() -> Contract:
        return edgebake.load(folder / "out", "tflite_fp32").contract

    def run() -> Cost:
        words = [*job.overrides, "targets=[tflite_fp32]", "verify.count=2", "out=out", "cache=cache"]
        measure([sys.executable, "-m", "edgebake", "build", *words], folder, (0, GATE_FAILED))
        shutil.rmtree(folder / "cache")
        with np.load(job.calibration) as given:
            samples, contract = zip(*given.values(), strict=True), in_float()
        _save(folder / "samples.npz", contract, [encode_inputs(list(map(np.asarray, s)), contract) for s in samples])
        return measure(quantize, folder)

    file = folder / "peer.tflite"
    return Entrant("ai-edge-quantizer", file, run, lambda: open_foreign(file, in_float()), True)


def _ai_edge_quantizer(work: Path, model: Path, samples: Path) -> list[object]:
    return [peer_python("ai-edge-quantizer", work), HERE / "peer_ai_edge_quantizer.py", model, samples]


def nncf(job: OnnxJob, work: Path) -> Entrant:
    """It writes no TFLite. Its file is OpenVINO's, and runs there."""
    folder, program = job.place("nncf"), [peer_python("nncf", work), HERE / "peer_nncf.py"]
    return Entrant(
        "NNCF",
        folder / "peer.bin",
        lambda: measure([*program, job.source, job.calibration], folder),
        lambda: edgebake.Model(OpenVino([*program, folder / "peer.xml"], job.contract)),
        True,
    )


class OpenVino(Runner):
    """In NNCF's environment. That process ends when its input closes."""

    def __init__(self, command: list[Path], contract: Contract) -> None:
        super().__init__(contract)
        self.seconds: list[float] = []  # of each run
        pipe, variables = subprocess.PIPE, environment_of(command[0])
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables)

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(inputs, self._process.stdin)
            self._process.stdin.flush()
            outputs, seconds = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError) as error:
            raise Failed("OpenVINO cannot run the file.") from error
        self.seconds.append(seconds)
        return dict(zip(self.output_names, outputs, strict=True))

    def describe(self) -> dict[str, str]:
        return {"name": "openvino", "provider": "CPU"}

    def __del__(self) -> None:
        self._process.communicate()
