"""Damages good INT8 files, and counts how many of the broken ones the default gates catch."""
