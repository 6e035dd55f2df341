"""A file or folder per family of models: its settings, its loader and its tools."""
