"""Runs a built artifact: its runtime, its decoder, and the `Model` that joins them."""
