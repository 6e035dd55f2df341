"""Shims: each works around one quirk of a converter, in memory, and only where a probe shows the need.

A shim's module has `needed()` and a context manager `applied()`. Its docstring says what it prevents, and when to
delete it. One that reaches for a private API is always needed, so its probe is `fits()`: does `LIBRARY` still have it?
"""
