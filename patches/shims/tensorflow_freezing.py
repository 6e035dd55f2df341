"""Freezes a concrete function, for which TensorFlow 2 has no public call.

Delete it when `tf` exports convert_variables_to_constants_v2.
"""

from typing import Any

from .probe import source_of

LIBRARY = "tensorflow"


def fits() -> bool:
    return "def convert_variables_to_constants_v2(" in source_of(LIBRARY, "python/framework/convert_to_constants.py")


def freeze(function: Any, lower_control_flow: bool = True) -> Any:
    """A concrete function with constants for variables, and calls inlined."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function, lower_control_flow, aggressive_inlining=True)
