"""Opens an artifact with its runtime, importing no other."""

import os
from pathlib import Path
from typing import Any

from edgebake.contract import Contract
from edgebake.errors import InputError
from edgebake.runtimes.runner import Runner

# Stages run side by side, and runtimes that spin on more cores than there are slow each other down.
STAGE_THREADS = int(os.environ.get("EDGEBAKE_STAGE_THREADS") or max(1, (os.cpu_count() or 1) // 2))
_OPTIONS = {"onnx": {"providers", "session_options"}, "saved_model": {"gpu"}, "pb": {"gpu"}, "tflite": {"delegates"}}


def open_runner(runtime: str, path: Path, contract: Contract, threads: int | None = None, **options: Any) -> Runner:
    if unknown := sorted(options.keys() - _OPTIONS.get(runtime, options)):
        raise InputError(f"A {runtime} artifact takes no option '{unknown[0]}'. Leave it out.")
    match runtime:
        case "onnx":
            from edgebake.runtimes.onnxruntime import OnnxRunner

            return OnnxRunner(path, contract, threads=threads, **options)
        case "saved_model":
            from edgebake.runtimes.tensorflow import SavedModelRunner

            return SavedModelRunner(path, contract, **options)
        case "pb":
            from edgebake.runtimes.tensorflow import FrozenGraphRunner

            return FrozenGraphRunner(path, contract, **options)
        case "tflite":
            from edgebake.runtimes.litert import LiteRtRunner

            return LiteRtRunner(path, contract, threads, **options)
        case "edgetpu":
            from edgebake.devices.edgetpu.delegate import open_device
            from edgebake.runtimes.litert import LiteRtRunner

            delegate, reason = open_device(**options)
            if delegate is None:
                raise InputError(f"{reason} Or load the CPU twin of {path.name}, with twin=True.")
            return LiteRtRunner(path, contract, threads, [delegate])
    raise InputError(f"{path.name} runs only on its device ({runtime}). Load its CPU twin, with twin=True.")
