"""Where the windows of a convolution or a pool lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict, cast

import numpy as np

from ...ir.dims import is_open, larger, stand_ins


class Geometry(TypedDict, total=False):
    """The attributes that place the windows of ONNX's convolutions and pools."""

    kernel_shape: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    auto_pad: bytes


@dataclass(frozen=True)
class Window:
    """The windows along one axis. The defaults are those of an axis that is added only to make a picture."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """The length that one window spans."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """The number of windows."""
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def pads(self) -> tuple[int, int]:
        """The padding at both ends."""
        return self.before, self.after

    @property
    def taps(self) -> np.ndarray:
        """The positions that each window reads, as [count, kernel]. Some may lie in the padding."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before

    def padded_by(self, total: int, more_after: bool = True) -> "Window":
        """The windows with this much padding, split between the ends."""
        before = total // 2 if more_after else total - total // 2
        return replace(self, before=before, after=total - before)

    def same(self, more_after: bool = True) -> "Window":
        """The windows with TFLite's SAME padding, which is ONNX's SAME_UPPER."""
        total = (self.size - 1) // self.stride * self.stride + self.reach - self.size
        return self.padded_by(cast(int, larger(0, total)), more_after)

    def rounded_up(self) -> "Window":
        """The windows with room for a last, partial one, unless that would start in the padding."""
        if is_open(self.size):  # at any size, this much room gives those windows and no more
            return replace(self, after=max(self.after, min(self.after + self.stride, self.reach) - 1))
        span = self.size + self.before + self.after - self.reach
        short = -span % self.stride
        return replace(self, after=self.after + short) if span + short < self.size + self.before else self


def windows_over(sizes: Sequence[int], geometry: Geometry, kernel: Sequence[int] = ()) -> list[Window]:
    """The windows along each spatial axis. `kernel` is the shape of the weights, for an op that has some."""
    count, auto_pad = len(sizes), geometry.get("auto_pad", b"")
    pads = (auto_pad in (b"NOTSET", b"") and geometry.get("pads")) or [0] * 2 * count
    strides, dilations = geometry.get("strides") or [1] * count, geometry.get("dilations") or [1] * count
    columns = sizes, kernel or geometry["kernel_shape"], strides, dilations, pads[:count], pads[count:]
    windows = [Window(*row) for row in zip(*columns, strict=True)]
    return [window.same(auto_pad == b"SAME_UPPER") for window in windows] if b"SAME" in auto_pad else windows


def is_same(windows: Sequence[Window]) -> bool:
    """Whether SAME padding puts as many windows in the same places, at every size that the input can have."""
    others = (window for window in windows if window != window.same())
    cases = (replace(w, size=size) for w in others for size in stand_ins(w.size, w.stride, w.reach))
    return all((w.before, w.count) == (w.same().before, w.same().count) for w in cases)
