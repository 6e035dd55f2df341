"""Compares a build with an earlier one, by running both on the same samples."""
