kind: onnx
