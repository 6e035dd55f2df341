"""Runs edgebake and its peers on the same jobs, and scores every result with one evaluator."""
