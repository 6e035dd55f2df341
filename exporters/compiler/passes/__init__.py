"""Rewrites of the graph: folding, fusions, and the forms that a given runtime needs."""
