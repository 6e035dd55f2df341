"""Tells discs, squares and crosses apart."""
