"""Writes the graph as ONNX. A quantized op gets DequantizeLinear before it and QuantizeLinear after it (QDQ form)."""
