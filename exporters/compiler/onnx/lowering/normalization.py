"""Normalization layers. Keyword arguments are ONNX's attributes."""

from collections.abc import Sequence

from ...ir import ops
from .arithmetic import rsqrt, sqrt
from .reductions import mean
from .tensors import NHWC, LaidOut, Step, emit, lying_along


def _per_channel(x: LaidOut, gain: LaidOut, shift: LaidOut) -> LaidOut:
    return x * lying_along(gain, 1, x.rank) + lying_along(shift, 1, x.rank)


def _by_root_mean_square(x: LaidOut, axes: Sequence[int], epsilon: float) -> LaidOut:
    return x * rsqrt(mean(x * x, axes) + epsilon)


def _standardized(x: LaidOut, axes: Sequence[int], epsilon: float) -> LaidOut:
    return _by_root_mean_square(x - mean(x, axes), axes, epsilon)


def _batch_norm(
    x: LaidOut,
    *parameters: LaidOut,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[LaidOut]:
    if not spatial:
        raise NotImplementedError("it is not per channel")
    scale, bias, centre, variance = parameters
    running = []
    if training_mode:  # as in a layer that keeps no running statistics
        others = [0, *range(2, x.rank)]
        deviation = x - (own := mean(x, others))
        found = [own.reshaped([own.size]), mean(deviation * deviation, others).reshaped([own.size])]
        running = [old * momentum + new * (1 - momentum) for old, new in zip((centre, variance), found, strict=True)]
        centre, variance = found
    gain = scale / sqrt(variance + epsilon)
    return [_per_channel(x, gain, bias - centre * gain), *running]


def _instance_norm(x: LaidOut, scale: LaidOut, bias: LaidOut, *, epsilon: float = 1e-5) -> LaidOut:
    return _per_channel(_standardized(x, range(2, x.rank), epsilon), scale, bias)


def _group_norm(
    x: LaidOut, scale: LaidOut, bias: LaidOut, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> LaidOut:
    batch, channels = x.shape[:2]
    groups = x.reshaped([batch, num_groups, channels // num_groups, x.size // batch // channels])
    y = _standardized(groups, range(2, 4), epsilon)
    if scale.size != channels:  # before opset 21, a group had one scale
        return _per_channel(y, scale, bias).reshaped(x.shape)
    return _per_channel(y.reshaped(x.shape), scale, bias)


def _layer_norm(
    x: LaidOut,
    scale: LaidOut,
    bias: LaidOut | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> LaidOut:
    return _standardized(x, range(axis % x.rank, x.rank), epsilon) * scale + (bias or 0)


def _rms_norm(x: LaidOut, scale: LaidOut, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> LaidOut:
    return _by_root_mean_square(x, range(axis % x.rank, x.rank), epsilon) * scale


def _mean_and_variance(x: LaidOut, *, axes: Sequence[int] = (0, 2, 3)) -> LaidOut:
    """ONNX's own definition subtracts the squared mean from the mean square, which cancels far from zero."""
    return _standardized(x, axes, 1e-18)


def _local_response(x: LaidOut, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> LaidOut:
    if x.rank != 4 or not size % 2:
        raise NotImplementedError("TFLite normalizes only pictures, and over an odd number of channels")
    op = ops.LocalResponseNormalization([x.read(NHWC)], radius=size // 2, bias=bias, alpha=alpha / size, beta=beta)
    return emit(op, NHWC)


OPS: dict[str, Step] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LRN": _local_response,
    "MeanVarianceNormalization": _mean_and_variance,
    "RMSNormalization": _rms_norm,
}
