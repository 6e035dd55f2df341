"""Keeps onnxslim's search for equal constants from comparing every pair of them.

It compares each small constant with all others of its shape, which takes a minute for a few thousand. Here it is shown
only those that may be equal, so the model comes out the same. Delete this when weight_tying.py sorts them itself.
"""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from .probe import source_of

LIBRARY = "onnxslim"


def fits() -> bool:
    source = source_of(LIBRARY, "core/optimization/weight_tying.py")
    return "def find_and_remove_replaceable_constants(constant_tensors):" in source


@contextlib.contextmanager
def tying_by_value() -> Iterator[None]:
    """It changes nothing in a release that it does not fit."""
    if not fits():
        yield
        return
    from onnxslim.core.optimization import weight_tying

    compare_all = weight_tying.find_and_remove_replaceable_constants

    def compare_alike(constants: list[Any]) -> None:
        groups = defaultdict[Hashable, list[Any]](list)
        for constant in constants:
            groups[_numbers(constant)].append(constant)
        for group in groups.values():
            compare_all(group)

    weight_tying.find_and_remove_replaceable_constants = compare_alike  # unittest.mock is slow to import
    try:
        yield
    finally:
        weight_tying.find_and_remove_replaceable_constants = compare_all


def _numbers(constant: Any) -> Hashable:
    """Leaves a constant that has not been loaded as it is, and leaves out NaN, which equals nothing."""
    values = constant._values.load() if hasattr(constant._values, "load") else constant._values
    return tuple(number for number in values.ravel().tolist() if number == number)
