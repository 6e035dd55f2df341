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


def solve(matrices: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """For each of a stack of matrices, the solution for its right-hand sides."""
    if matrices.shape[-1] <= _WIDE:
        return np.linalg.solve(matrices, sides)
    import scipy.linalg

    pairs = zip(matrices, sides, strict=True)
    return np.array([scipy.linalg.cho_solve((cholesky(a), True), b, check_finite=False) for a, b in pairs])
