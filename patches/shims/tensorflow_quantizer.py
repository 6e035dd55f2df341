"""Reaches TensorFlow's quantizers, to give them a flatbuffer that already holds its ranges.

The public converter calls them too, but only after running its own slow calibration again for every variant. Delete it
when that converter takes ranges, or when edgebake writes integer files itself.
"""

import importlib.util
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from .probe import source_of

LIBRARY = "tensorflow"
_CONVERTER_API = "tensorflow.compiler.mlir.lite.python._pywrap_converter_api"


def fits() -> bool:
    calibrator = source_of(LIBRARY, "lite/python/optimize/calibrator.py")
    return "disable_per_channel_quantization_for_dense_layers" in calibrator and _compiled_module().is_file()


def _compiled_module() -> Path:
    return Path(str(metadata.distribution(LIBRARY).locate_file(f"{_CONVERTER_API.replace('.', '/')}.so")))


@cache
def load_int8_quantizer() -> Any:
    """TensorFlow's compiled module alone, which loads in a quarter of the time that `import tensorflow` takes."""
    spec = importlib.util.spec_from_file_location(_CONVERTER_API, _compiled_module())
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.ExperimentalMlirQuantizeModel


def quantize_int16x8(model: bytes, per_channel: bool) -> bytes:
    """Fed no sample, the calibrator leaves the ranges as they are."""
    import tensorflow as tf
    from tensorflow.lite.python.optimize.calibrator import Calibrator

    return Calibrator(model).calibrate_and_quantize(
        lambda: (),
        tf.float32,
        tf.float32,
        allow_float=True,
        activations_type=tf.int16,
        bias_type=tf.int64,
        disable_per_channel=not per_channel,
        disable_per_channel_quantization_for_dense_layers=True,
    )
