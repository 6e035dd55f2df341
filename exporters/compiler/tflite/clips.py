"""The activations that only clip, as ops of their own or fused into another."""

import math
from typing import Any

from ai_edge_litert import schema_py_generated as schema

CLIPS: dict[str, tuple[float, float]] = {
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}
_FUSED = {code: name for name, code in vars(schema.ActivationFunctionType).items() if not name.startswith("_")}


def fused_activation(op: Any) -> str:
    """Its name, or NONE."""
    return _FUSED[getattr(op.builtinOptions, "fusedActivationFunction", 0)]
