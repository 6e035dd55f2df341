"""Compares an artifact with the original model: tensor errors, task metrics, and the verdict."""
