"""ONNX and TensorFlow graphs: names, rewrites and conversion."""
