"""Factors and solves positive definite systems of float32.

NumPy works in float64 and takes three times as long as SciPy. Importing SciPy is worth it only for wide systems.
"""

import numpy as np

_WIDE = 128


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The lower triangular factor."""
    if len(matrix) <= _WIDE:
        return np.linalg.cholesky(matrix)
    import scipy.linalg

    return np.asarray(scipy.linalg.cholesky(matrix.T, lower=True, check_finite=False))


def solve(matrix: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The solution for each of the right-hand sides."""
    if len(matrix) <= _WIDE:
        return np.linalg.solve(matrix, sides)
    import scipy.linalg

    return np.asarray(scipy.linalg.cho_solve((cholesky(matrix), True), sides, check_finite=False))
