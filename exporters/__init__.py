"""make for edge models."""
