"""Runs onnx2tf in another interpreter, for releases whose pins conflict with ours."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx
import tensorflow as tf

from ...patches.shims.tensorflow_freezing import freeze
from ...records.errors import StageError
from .keras_conversion import with_plain_names
from .replacements import Onnx2tfRule

# The other interpreter has no edgebake. Noise stands in for the sample images that some releases download.
_SCRIPT = """
import inspect, numpy, onnx2tf.onnx2tf as converter, tensorflow as tf
converter.download_test_image_data = lambda: numpy.random.default_rng(0).random((20, 128, 128, 3), "float32")
known = inspect.signature(converter.convert).parameters
backend = {"tflite_backend": "tf_converter"} if "tflite_backend" in known else {}
model = converter.convert(
    "model.onnx", output_folder_path="scratch", param_replacement_file="rules.json", not_use_onnxsim=True,
    not_use_opname_auto_generate=True, disable_strict_mode=True, disable_model_save=True, verbosity="error", **backend
)
specs = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
saved = tf.Module()
saved.call = tf.function(lambda *inputs: tf.nest.flatten(model(list(inputs))), input_signature=specs)
saved.weights = list(saved.call.get_concrete_function().variables)
tf.saved_model.save(saved, "saved_model")
"""


def convert_elsewhere(python: str, model: onnx.ModelProto, rules: Sequence[Onnx2tfRule]) -> Callable[..., object]:
    """Returns that interpreter's conversion as a function, which takes a list of inputs as onnx2tf's models do."""
    plain, _, renamed_rules = with_plain_names(model, rules)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(plain, Path(scratch, "model.onnx"))
        Path(scratch, "rules.json").write_text(json.dumps({"operations": renamed_rules}))
        run = subprocess.run([python, "-c", _SCRIPT], cwd=scratch, capture_output=True, text=True)
        print(run.stdout, run.stderr)
        if run.returncode:
            last_words = (run.stderr.strip() or run.stdout.strip() or "nothing").splitlines()[-1]
            raise StageError(f"failed in the interpreter that convert.python names: {last_words[:300]}")
        saved = tf.saved_model.load(str(Path(scratch, "saved_model")))
        frozen = freeze(saved.call.get_concrete_function())
    return lambda inputs: frozen(*inputs)
