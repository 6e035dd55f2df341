"""The TensorFlow writer, and the chain through onnx2tf. Nothing else in the compiler imports TensorFlow."""
