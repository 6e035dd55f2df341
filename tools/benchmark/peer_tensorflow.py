"""peer_tensorflow.py SAVED_MODEL SAMPLES.npy writes peer.tflite here, with TensorFlow's own calibration."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf


def main() -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(sys.argv[1])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in np.load(sys.argv[2]))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("peer.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    main()
