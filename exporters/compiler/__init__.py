"""A model in each form that it passes through: ONNX, a TensorFlow graph, a TFLite flatbuffer, integers."""
