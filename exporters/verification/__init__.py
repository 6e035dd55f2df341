"""Comparing an artifact with the original model, and the verdict."""
