"""From activation statistics to a quantized flatbuffer."""
