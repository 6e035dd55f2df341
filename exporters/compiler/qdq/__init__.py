"""A quantized TFLite file, op by op, as ONNX with QuantizeLinear and DequantizeLinear around each op."""
