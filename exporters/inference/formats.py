"""The formats that artifacts have. Each is opened with its runtime, importing no other."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..records.contract import Contract
from ..records.errors import InputError
from ..records.machine import usable_cores

if TYPE_CHECKING:
    from .runtimes.runner import Runner

# Stages run side by side, and runtimes that spin on more cores than there are slow each other down.
STAGE_THREADS = int(os.environ.get("EDGEBAKE_STAGE_THREADS") or max(1, usable_cores() // 2))
TENSORFLOW = ("tensorflow", "tf_keras")
LITERT = ("ai-edge-litert", "flatbuffers")
TFLITE_FILES = "model.tflite contract.json details.json beside?"  # what a stage that makes one writes


@dataclass(frozen=True)
class Format:
    model_name: str = "model.tflite"  # what the stage that makes it calls it
    tools: tuple[str, ...] = LITERT  # its runtime first
    options: dict[str, str | None] = field(default_factory=dict)  # each with the key of `runtime` that sets it
    needs_device: bool = False
    runs_on_board: bool = False  # of `device.python`, which has only a TFLite interpreter
    preferred_tools: tuple[str, ...] = ()  # runtimes that take the place of the first, where they are installed


FORMATS = {
    "onnx": Format("model.onnx", ("onnxruntime",), {"providers": "providers", "session_options": "session_options"}),
    "qnn": Format("model.onnx", ("onnxruntime_qnn", "onnxruntime"), needs_device=True),
    "saved_model": Format("saved_model", TENSORFLOW, {"gpu": "tensorflow_gpu"}),
    "pb": Format("model.pb", TENSORFLOW, {"gpu": "tensorflow_gpu"}),
    "tflite": Format(options={"delegates": None, "xnnpack": None}, runs_on_board=True),
    "edgetpu": Format(
        options={"device": None, "library": None},
        needs_device=True,
        runs_on_board=True,
        preferred_tools=("tflite-runtime",),
    ),
}


def format_of(name: str) -> Format:
    """Any other is a TFLite file that runs only on its NPU."""
    return FORMATS.get(name, Format(needs_device=True))


def open_runner(
    runtime: str, path: Path, contract: Contract, threads: int | None = None, beside: Path | None = None, **options: Any
) -> "Runner":
    """`beside` is the folder of the model's front and tail, where that is not the model's own."""
    if not contract.pieces:
        return _open(runtime, path, contract, threads, options)
    from .runtimes.pieces import PiecesRunner

    return PiecesRunner(contract, lambda own: _open(runtime, path, own, threads, options), beside or path.parent)


def open_in_stage(runtime: str, inputs: dict[str, Path], threads: int | None, options: Mapping[str, Any]) -> "Runner":
    contract = Contract.read(inputs["contract"])
    if runtime == "saved_model":
        from .runtimes.tensorflow import SavedModelRunner

        return SavedModelRunner(inputs["model"], contract, **options)
    return open_runner(runtime, inputs["model"], contract, threads, inputs.get("beside"), **options)


def _open(runtime: str, path: Path, contract: Contract, threads: int | None, options: dict[str, Any]) -> "Runner":
    if runtime in FORMATS and (unknown := sorted(options.keys() - FORMATS[runtime].options)):
        raise InputError(f"load() takes no option '{unknown[0]}' for a {runtime} file. Leave it out.")
    match runtime:
        case "onnx":
            from .runtimes.onnxruntime import OnnxRunner

            return OnnxRunner(path, contract, threads=threads, **options)
        case "qnn":
            from .runtimes.qnn import QnnRunner

            return QnnRunner(path, contract)
        case "saved_model":
            from .runtimes.tensorflow import SignatureRunner

            return SignatureRunner(path, contract, **options)
        case "pb":
            from .runtimes.tensorflow import FrozenGraphRunner

            return FrozenGraphRunner(path, contract, **options)
        case "tflite":
            from .runtimes.litert import LiteRtRunner

            return LiteRtRunner(path, contract, threads, **options)
        case "edgetpu":
            from .runtimes.edgetpu import open_device
            from .runtimes.litert import LiteRtRunner

            delegate, reason = open_device(**options)
            if delegate is None:
                raise InputError(
                    f"{reason} To run {path.name} on the CPU, pass twin=True, which loads the same model as it was "
                    "before compiling."
                )
            return LiteRtRunner(path, contract, threads, [delegate])
    raise InputError(
        f"{path.name} runs only on its device ({runtime}). To run it on the CPU, pass twin=True, which loads the same "
        "model as it was before compiling."
    )
