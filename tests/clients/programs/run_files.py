"""Runs each FILE.tflite on FILE.npy in tflite-runtime. A file that is refused gives null."""

import json
import sys

import numpy as np
import tflite_runtime
from tflite_runtime.interpreter import Interpreter


def run(file):
    try:
        interpreter = Interpreter(file)
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.load(file.replace(".tflite", ".npy")))
        interpreter.invoke()
    except (ValueError, RuntimeError):
        return None
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()


print(json.dumps({"release": tflite_runtime.__version__, "outputs": [run(file) for file in sys.argv[1:]]}))
