"""Trained models that other people published, each quantized with default settings and judged on its own task."""
