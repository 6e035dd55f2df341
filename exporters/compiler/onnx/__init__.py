"""The compiler's ONNX side: passes on ONNX models, the lowering to the graph, and the writer from it."""
