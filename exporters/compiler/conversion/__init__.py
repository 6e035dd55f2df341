"""The stage from ONNX to the float graph: it tries each method, and checks the result against ONNX Runtime."""
