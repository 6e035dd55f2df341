"""Fourier transforms, as products with their basis, which every runtime has. Keyword arguments are attributes."""

import numpy as np

from .convolutions import conv
from .products import matmul
from .tensors import LaidOut, Step, constant

_LONGEST = 4096  # the basis of a real signal then takes 67 MB


def _basis(length: int, bins: int, parts: int, sign: int) -> np.ndarray:
    """From [length, parts] to [bins, 2], where the last axes hold real and imaginary parts."""
    if length > _LONGEST:
        raise NotImplementedError(f"its Fourier transform has {length} points, and at most {_LONGEST} are supported")
    waves = np.exp(sign * 2j * np.pi * (np.outer(np.arange(length), np.arange(bins)) % length) / length)
    products = np.stack([waves, 1j * waves][:parts], 1)
    return np.stack([products.real, products.imag], -1)


def _dft(
    x: LaidOut,
    length: LaidOut | None = None,
    given_axis: LaidOut | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> LaidOut:
    axis = (given_axis.constant.item() if given_axis else -2 if opset >= 20 else axis) % x.rank
    size, parts, to_real = x.shape[axis], x.shape[-1], inverse and onesided
    points = length.constant.item() if length else 2 * (size - 1) if to_real else size
    basis = _basis(points, points // 2 + 1 if onesided and not inverse else points, parts, 1 if inverse else -1)
    if to_real:  # each bin also stands for its mirror image, unless it is its own
        bins = np.arange(points // 2 + 1)
        basis = basis[bins, ..., :1] * np.where(2 * bins % points, 2, 1)[:, None, None, None]
    basis = basis[:size] / (points if inverse else 1)
    order = [*(other for other in range(x.rank - 1) if other != axis), axis, x.rank - 1]
    rows = x.sliced({axis: slice(0, len(basis))}).transposed(order)
    outer, width = rows.shape[:-2], len(basis) * parts
    y = matmul(rows.reshaped([rows.size // width, width]), constant(basis.reshape(width, -1)))
    return y.reshaped([*outer, *basis.shape[2:]]).transposed(np.argsort(order).tolist())


def _stft(
    x: LaidOut, step: LaidOut, window: LaidOut | None = None, length: LaidOut | None = None, *, onesided: int = 1
) -> LaidOut:
    x = x.reshaped([*x.shape[:2], x.size // x.shape[0] // x.shape[1]])
    points = window.size if window else length.constant.item() if length else x.shape[1]
    bins = points // 2 + 1 if onesided else points
    kernel = constant(_basis(points, bins, x.shape[2], -1).reshape(points, x.shape[2], -1).T)
    y = conv(x.transposed([0, 2, 1]), kernel * window if window else kernel, strides=[step.constant.item()])
    return y.transposed([0, 2, 1]).reshaped([x.shape[0], y.shape[2], bins, 2])


OPS: dict[str, Step] = {"DFT": _dft, "STFT": _stft}
