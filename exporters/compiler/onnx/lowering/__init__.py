"""Lowers an ONNX graph to the typed graph. `lowering.py` is the entry point, and `operators.py` the table of ops."""
