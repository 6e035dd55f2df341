"""Packaged Hydra groups and recipes."""
