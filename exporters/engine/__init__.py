"""The stage graph, its content-addressed store and the workers that run it."""
