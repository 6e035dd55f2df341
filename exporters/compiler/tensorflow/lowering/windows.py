"""Where the windows of a convolution or a pool lie."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Window:
    """Along one axis. The defaults are those of an axis that is added only to make a picture."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def pads(self) -> list[int]:
        return [self.before, self.after]

    @property
    def taps(self) -> np.ndarray:
        """The positions that each window reads, as [count, kernel]. Some may lie in the padding."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before

    def padded_by(self, total: int, more_after: bool = True) -> "Window":
        before = total // 2 if more_after else total - total // 2
        return replace(self, before=before, after=total - before)

    def same(self, more_after: bool = True) -> "Window":
        """With TensorFlow's SAME padding, which is ONNX's SAME_UPPER."""
        total = (math.ceil(self.size / self.stride) - 1) * self.stride + self.reach - self.size
        return self.padded_by(max(0, total), more_after)

    def rounded_up(self) -> "Window":
        """With room for a last, partial window, unless that would start in the padding."""
        span = self.size + self.before + self.after - self.reach
        short = -span % self.stride
        return replace(self, after=self.after + short) if span + short < self.size + self.before else self


def windows_over(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: bytes = b"NOTSET",
) -> list[Window]:
    count = len(sizes)
    pads = pads if pads and auto_pad in (b"NOTSET", b"") else [0] * 2 * count
    columns = sizes, kernel_shape, strides or [1] * count, dilations or [1] * count, pads[:count], pads[count:]
    windows = [Window(*row) for row in zip(*columns, strict=True)]
    return [window.same(auto_pad == b"SAME_UPPER") for window in windows] if b"SAME" in auto_pad else windows


def is_same(windows: Sequence[Window]) -> bool:
    return any(any(window.pads) for window in windows) and all(window == window.same() for window in windows)
