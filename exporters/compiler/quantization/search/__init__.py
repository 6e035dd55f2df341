"""Tries transforms, first on the float model and then on the integer one, and keeps those that help."""
