"""Parts of describing a model that need NumPy. Planning imports every module beside this package, but none in it."""
