"""Accelerators: what maps to them, and their compilers."""
