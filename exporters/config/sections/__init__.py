"""The sections of a recipe, with their types and defaults."""
