"""Passes over ONNX graphs, cutting them, and running their parts."""
