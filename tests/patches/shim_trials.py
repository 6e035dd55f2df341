"""Converts small graphs with each shim on and off, and prints what happened. It needs a process without torchvision."""

import json
import sys
from unittest import mock

import numpy as np
import onnxruntime
import tensorflow as tf

from edgebake.compiler.tensorflow.keras_conversion import to_keras
from edgebake.patches.shims import onnx2tf_max_pool, onnx2tf_sample_download, onnx2tf_top_k
from edgebake.patches.shims.registry import ONNX2TF, name_of, shimmed
from edgebake.records.errors import StageError
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net '


def picture():
    model = onnx_model(HEADER + "(float[1,3,8,6] x) => (float[1,3,8,6] y) { y = Relu(x) }")
    with mock.patch("requests.get", side_effect=ConnectionError("no network")):
        return list(to_keras(model, strict=False).model.output_shape)


def top_k():
    model = onnx_model(HEADER + "(float[1,4] x) => (float[1,2] y, int64[1,2] i) { y, i = TopK(x, k) }", k=[2])
    return to_keras(model, strict=False).model(np.array([[1, 4, 2, 3]], np.float32))[0].numpy().tolist()


def max_pool():
    """The largest error in float and in INT8, on inputs that are all negative."""
    pool = "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
    model = onnx_model(HEADER + f"(float[1,2,8,6] x) => (float[1,2,4,3] y) {{ y = {pool}(x) }}")
    x = -1 - np.random.default_rng(0).random((1, 8, 6, 2), np.float32)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.transpose(0, 3, 1, 2)})
    keras_model = to_keras(model, strict=False).model
    converter = tf.lite.TFLiteConverter.from_keras_model(keras_model)
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[x]]
    run = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    results = keras_model(x).numpy(), *run(input0=x).values()
    return [float(np.abs(result - expected.transpose(0, 2, 3, 1)).max()) for result in results]


def attempt(trial, shims):
    with shimmed(shims):
        try:
            return trial()
        except (StageError, RuntimeError) as error:
            return str(error)


if __name__ == "__main__":
    report = {
        name_of(shim): {"on": attempt(trial, ONNX2TF), "off": attempt(trial, [s for s in ONNX2TF if s is not shim])}
        for shim, trial in ((onnx2tf_sample_download, picture), (onnx2tf_top_k, top_k), (onnx2tf_max_pool, max_pool))
    }
    with open(sys.argv[1], "w") as file:  # noqa: PTH123
        json.dump(report, file)
