"""Whether replayed outputs are close enough to the golden ones. It uses NumPy only."""

from collections.abc import Iterator

import numpy as np

from ...evaluation.pairing import with_nearest_rows
from ...records.contract import Tensor
from ...records.manifest import Spread
from ...records.verdict import Deviation

ROUNDING = 1e-4  # of an output's range: what another CPU's order of float sums may change
MANY_VALUES = 256  # a mean of so many is steady
Outputs = list[np.ndarray]


def drift_problems(
    golden: list[Outputs],
    replayed: list[Outputs],
    tensors: list[Tensor],
    verified: list[Deviation],
    spread: list[Spread] | None = None,
) -> Iterator[str]:
    """`verified` holds each output's error against the source model. It sets the tolerance, unless `spread` is more."""
    measured = [part for output in verified for part in output.groups or [output]]
    parts = errors_by_part(golden, replayed, tensors)
    for position, ((name, errors), figures) in enumerate(zip(parts, measured, strict=True)):
        if not errors:
            yield f"{name} has another shape than its golden values."
        else:
            yield from _excess(name, error_sizes(errors), figures, spread[position] if spread else figures)


def errors_by_part(
    golden: list[Outputs], replayed: list[Outputs], tensors: list[Tensor]
) -> Iterator[tuple[str, Outputs]]:
    """Yields each sample's absolute errors in a channel group, or in an output that has none, if the shapes fit."""
    pairs = list(zip(golden, replayed, strict=True))
    if any(-1 in tensor.shape or tensor.unordered_axis is not None for tensor in tensors):
        pairs = [with_nearest_rows(tensors, want, have) for want, have in pairs]
    for position, tensor in enumerate(tensors):
        own = [(want[position], have[position]) for want, have in pairs]
        fits = all(want.shape == have.shape for want, have in own)
        errors = [np.abs(have.astype(np.float64) - want) for want, have in own if fits]
        for group in tensor.groups:
            chosen = [channel for bounds in group.ranges for channel in range(*bounds)]
            yield f"{tensor.name} ({group.name})", [error.take(chosen, group.axis) for error in errors]
        if not tensor.groups:
            yield tensor.name, errors


def error_sizes(by_sample: Outputs) -> tuple[float, float, float]:
    """Returns the largest error, the mean one, and the mean one of the worst channel.

    The shortest axis is taken for that of the channels. The last figure is 0 unless each has many values.
    """
    errors, shapes = np.concatenate([part.ravel() for part in by_sample]), {part.shape for part in by_sample}
    if not errors.size:
        return 0, 0, 0
    channels, axis = min(((size, axis) for axis, size in enumerate(by_sample[0].shape) if size > 1), default=(1, 0))
    if len(shapes) > 1 or by_sample[0].size < MANY_VALUES * channels:
        return errors.max(), errors.mean(), 0
    by_channel = np.moveaxis(np.stack(by_sample), axis + 1, 0).reshape(channels, -1)
    return errors.max(), errors.mean(), by_channel.mean(1).max()


def _excess(name: str, sizes: tuple[float, ...], figures: Deviation, moved: Spread | Deviation) -> list[str]:
    if not np.isfinite(sizes).all():
        return [f"{name} holds NaN or infinity."]
    # Other kernels round differently. Two runs that each lie this far from the source can be twice as far apart.
    floor = ROUNDING * figures.range
    limits = [2 * max(getattr(figures, key), getattr(moved, key)) + floor for key in ("max_error", "mean_error")]
    limits.append(np.inf)
    channel_error = getattr(moved, "channel_error", None)
    if channel_error:
        # The means are steady then, and need no floor, which would hide all of a sparse output. Much of the verified
        # error is the weights', which every runtime shares.
        limits[1:] = 2 * moved.mean_error + figures.mean_error / 2, 2 * (channel_error + figures.mean_error)
    for words, found, allowed in zip(("by up to", "on average by", "in one channel by"), sizes, limits, strict=True):
        if found > allowed:
            return [f"{name} differs from its golden values {words} {found:.3g}, and {allowed:.3g} is allowed."]
    return []
