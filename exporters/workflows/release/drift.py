"""Whether replayed outputs are close enough to the golden ones. It uses NumPy only."""

from collections.abc import Iterator

import numpy as np

from ...records.contract import Tensor
from ...records.verdict import Deviation

ROUNDING = 1e-4  # of an output's range: what another CPU's order of float sums may change
Outputs = list[np.ndarray]


def drift_problems(
    golden: list[Outputs], replayed: list[Outputs], tensors: list[Tensor], verified: list[Deviation]
) -> Iterator[str]:
    """`verified` holds each output's error against the source model, which sets its tolerance."""
    pairs = list(zip(golden, replayed, strict=True))
    if any(-1 in tensor.shape or tensor.unordered_axis is not None for tensor in tensors):
        pairs = [_aligned(want, have, tensors) for want, have in pairs]
    for position, (tensor, measured) in enumerate(zip(tensors, verified, strict=True)):
        own = [(want[position], have[position]) for want, have in pairs]
        shapes = [(want.shape, have.shape) for want, have in own if want.shape != have.shape]
        if shapes:
            yield f"{tensor.name} has the shape {list(shapes[0][1])}, not {list(shapes[0][0])}."
            continue
        errors = [np.abs(have.astype(np.float64) - want) for want, have in own]
        for group, figures in zip(tensor.groups, measured.groups or [], strict=True):
            chosen = [channel for bounds in group.ranges for channel in range(*bounds)]
            yield from _excess(f"{tensor.name} ({group.name})", [e.take(chosen, group.axis) for e in errors], figures)
        if not tensor.groups:
            yield from _excess(tensor.name, errors, measured)


def _excess(name: str, by_sample: list[np.ndarray], figures: Deviation) -> list[str]:
    errors = np.concatenate([part.ravel() for part in by_sample])
    if not np.isfinite(errors).all():
        return [f"{name} holds NaN or infinity."]
    for words, statistic, key in (("by up to", np.max, "max_error"), ("on average by", np.mean, "mean_error")):
        # Other kernels round differently. Two runs that each lie this far from the source can be twice as far apart.
        allowed = 2 * getattr(figures, key) + ROUNDING * figures.range
        found = statistic(errors) if errors.size else 0
        if found > allowed:
            return [f"{name} differs from its golden values {words} {found:.3g}, and {allowed:.3g} is allowed."]
    return []


def _aligned(want: Outputs, have: Outputs, tensors: list[Tensor]) -> tuple[Outputs, Outputs]:
    """Pairs the rows of ranked outputs, whose order a tie can change."""
    if -1 in tensors[0].shape:  # boxes, labels and scores, with a row per detection
        if not len(want[0]) or not len(have[0]):
            return want, have
        ours, theirs = _partners(np.column_stack(want[:3]), np.column_stack(have[:3]))
        return [array[ours] for array in want], [array[theirs] for array in have]
    want, have = list(want), list(have)
    for position, tensor in enumerate(tensors):
        if tensor.unordered_axis is not None and want[position].shape == have[position].shape:
            ours, theirs = _partners(want[position][0], have[position][0])
            want[position], have[position] = want[position][:, ours], have[position][:, theirs]
    return want, have


def _partners(first: np.ndarray, second: np.ndarray) -> tuple[list[int], list[int]]:
    """Each table's better half with its nearest rows in the other. Rounding decides which rows just make the cut."""
    scale = np.abs(first).max(0) + 1e-12

    def nearest(rows: np.ndarray, table: np.ndarray) -> list[int]:
        return [int((np.abs(table - row) / scale).sum(1).argmin()) for row in rows[: (len(rows) + 1) // 2]]

    forward, backward = nearest(first, second), nearest(second, first)
    return [*range(len(forward)), *backward], [*forward, *range(len(backward))]
