"""Stands in for functions that neither exporter can write, while a model is being exported."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .complex_numbers import by_parts
from .packed_sequences import PaddedSequences


def function_name(function: object) -> str:
    """The name of a PyTorch function, or of an op without its overload."""
    return getattr(function, "__name__", "").partition(".")[0]


class StandIns(TorchFunctionMode):
    """It applies inside its `with` block. A stand-in returns NotImplemented for a call that it leaves alone."""

    def __init__(self, dynamo: bool) -> None:
        super().__init__()
        self._functions = PaddedSequences(dynamo).stand_ins()
        self._functions.update(istft=_inverse_stft, hamming_window=_hamming_window)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = function_name(func), kwargs or {}
        result = by_parts(name, func, args, kwargs)
        if result is NotImplemented and name in self._functions:
            result = self._functions[name](*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result


def _hamming_window(length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **_: object) -> Any:
    """Dynamo would write ONNX's HammingWindow, which has other coefficients."""
    angles = np.linspace(0, 2 * np.pi, length, endpoint=not periodic)
    return torch.from_numpy((alpha - beta * np.cos(angles)).astype(np.float32)) if length > 1 else NotImplemented


def _inverse_stft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Any:
    """`torch.istft` as one transposed convolution, which transforms the frames and adds them up where they overlap."""
    if return_complex:
        return NotImplemented
    hop, width, bins = hop_length or n_fft // 4, win_length or n_fft, np.arange(n_fft // 2 + 1)[:, None]
    margin = (n_fft - width) // 2
    window = functional.pad(torch.ones(width) if window is None else window, (margin, n_fft - width - margin))
    # Each bin also stands for its mirror image, unless it is its own.
    gains = np.where(2 * bins % n_fft, 2, 1) / (n_fft**0.5 if normalized else n_fft)
    angles = 2 * np.pi * (bins * np.arange(n_fft) % n_fft) / n_fft
    basis = torch.from_numpy(np.concatenate([gains * np.cos(angles), -gains * np.sin(angles)]).astype(np.float32))

    parts = torch.view_as_real(input)
    parts = (parts if input.ndim == 3 else parts[None])[:, : len(bins)]
    frames = torch.cat([parts[..., 0], parts[..., 1]], 1)
    signal = functional.conv_transpose1d(frames, (basis * window)[:, None], stride=hop)
    envelope = functional.conv_transpose1d(torch.ones(1, 1, frames.shape[2]), (window**2)[None, None], stride=hop)

    start = n_fft // 2 if center else 0
    kept = slice(start, start + length if length else -start or None)
    signal = (signal[..., kept] / envelope[..., kept])[:, 0]
    if length and signal.shape[1] < length:
        signal = functional.pad(signal, (0, length - signal.shape[1]))
    return signal if input.ndim == 3 else signal[0]
