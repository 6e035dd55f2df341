"""Typed records of all that crosses a package or is written to disk. They need neither NumPy nor a framework."""
