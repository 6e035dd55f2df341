"""Runs plain onnx2tf, with its defaults and none of edgebake, on the ONNX file in each of the zoo's folders.

Each conversion is a fork of this process, so that TensorFlow is imported once. It leaves plain.json beside the file.
"""

import itertools
import json
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx2tf
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

CPU_SECONDS = 90


def error_in_best_order(expected: np.ndarray, found: np.ndarray) -> float:
    """It is given the benefit of the doubt: any output may stand for any other, in any axis order."""
    arranged = (found.transpose(order) for order in itertools.permutations(range(found.ndim)))
    errors = [np.abs(array - expected).max() for array in arranged if array.shape == expected.shape]
    return float(np.nan_to_num(min(errors, default=np.inf), nan=np.inf) / (np.ptp(np.append(expected, 0)) or 1))


def convert(path: Path) -> dict[str, Any]:
    shutil.copy(path, "model.onnx")
    random = np.random.default_rng(0)
    np.save("calibration_image_sample_data_20x128x128x3_float32.npy", random.random((20, 128, 128, 3), np.float32))
    try:
        # Without signature definitions it refuses PyTorch's node names, which says nothing about an architecture.
        options = {"not_use_onnxsim": True, "output_signaturedefs": True, "verbosity": "error"}
        onnx2tf.convert("model.onnx", output_folder_path="out", **options)
    except (Exception, SystemExit) as error:
        return {"result": "fails", "reason": repr(error)[:300]}
    content = Path("out/model_float32.tflite").read_bytes()
    try:
        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        session = onnxruntime.InferenceSession(path)
        x = random.random(session.get_inputs()[0].shape, np.float32)
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.moveaxis(x, 1, -1).copy())
        interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        return {"result": "needs Flex" if "Flex" in str(error) or "Select TensorFlow" in str(error) else "does not run"}
    found = [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    expected = session.run(None, {session.get_inputs()[0].name: x})
    worst = max(min(error_in_best_order(want, have) for have in found) for want in expected)
    shutil.copy("out/model_float32.tflite", path.parent.parent / "plain.tflite")
    return {"result": "right" if worst < 1e-3 else "wrong values", "error": min(worst, 1e9)}


def main(folders: list[Path]) -> None:
    for folder in folders:
        report, model = folder / "plain.json", folder / "out" / "model.onnx"
        if report.exists() or not model.exists():
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if not (child := os.fork()):
                try:
                    os.chdir(scratch)
                    log = os.open(folder / "plain.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
                    os.dup2(log, 1)
                    os.dup2(log, 2)
                    sys.stdout = sys.stderr  # unbuffered, since the process may be killed
                    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
                    report.write_text(json.dumps(convert(model)))
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not report.exists():
            # After an error it searches for replacement rules, which may outlast the limit.
            has_failed = b"ERROR" in (folder / "plain.log").read_bytes()
            is_late = status in (-signal.SIGXCPU, -signal.SIGKILL) and not has_failed
            result = f"over {CPU_SECONDS} s" if is_late else "fails" if has_failed else "crashes"
            report.write_text(json.dumps({"result": result, "status": status}))


if __name__ == "__main__":
    main([Path(word).resolve() for word in sys.argv[1:]])
