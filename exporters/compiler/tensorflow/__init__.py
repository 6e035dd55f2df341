"""From ONNX to a TensorFlow graph, and the files that are written from that."""
