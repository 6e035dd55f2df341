"""A file or folder per target: its settings, its stages and its device's rules."""
