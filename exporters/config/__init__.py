"""Recipes and overrides in, validated plain data out."""
