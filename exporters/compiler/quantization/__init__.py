"""Post-training quantization: statistics, scales and rounding here, methods in `transforms`, and their `search`."""
