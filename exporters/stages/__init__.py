"""Functions from files and parameters to files."""
