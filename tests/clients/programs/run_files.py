"""Runs each FILE.tflite on the inputs in FILE.npz, in tflite-runtime or TensorFlow. A refused file gives null."""

import json
import sys

import numpy as np

try:
    from tflite_runtime import __version__ as release
    from tflite_runtime.interpreter import Interpreter
except ImportError:
    import tensorflow as tf

    release, Interpreter = tf.__version__, tf.lite.Interpreter


def run(file):
    try:
        interpreter = Interpreter(file)
        interpreter.allocate_tensors()
        arrays = np.load(file.replace(".tflite", ".npz"))
        for position, detail in enumerate(interpreter.get_input_details()):
            interpreter.set_tensor(detail["index"], arrays[f"arr_{position}"])
        interpreter.invoke()
    except (ValueError, RuntimeError):
        return None
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()


print(json.dumps({"release": release, "outputs": [run(file) for file in sys.argv[1:]]}))
