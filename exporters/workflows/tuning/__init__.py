"""Searches for the cheapest INT8 build that meets an accuracy floor."""
