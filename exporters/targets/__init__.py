"""One file per target: which stages make it."""
