"""The methods that lower a model's quantization error, in the order in which the search tries them."""

from . import (
    activation_equalization,
    channel_doubling,
    float_fallback,
    hessian_clipping,
    key_smoothing,
    layer_collapsing,
    layer_reconstruction,
    mixed_precision,
    range_refinement,
    range_selection,
    sign_splitting,
)

_MODULES = (
    *(key_smoothing, activation_equalization, layer_collapsing, float_fallback, mixed_precision),
    *(hessian_clipping, range_selection),
    *(sign_splitting, channel_doubling, layer_reconstruction, range_refinement),
)
TRANSFORMS = {module.TRANSFORM.name: module.TRANSFORM for module in _MODULES}
