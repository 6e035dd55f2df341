"""The rest of a build waits for a search, so a search also takes the cores that other stages would have.

Each lane has samples and an interpreter of its own. One interpreter's threads spin, which a busy machine cannot afford.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ...inference.formats import STAGE_THREADS
from ...records.machine import usable_cores

LANES = 2 if usable_cores() >= 2 * STAGE_THREADS else 1
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_lanes(work: Callable[[list[_Item]], Iterable[_Result]], items: list[_Item]) -> list[_Result]:
    """What `work(items)` gives, in that order."""
    parts = [items[len(items) * lane // LANES : len(items) * (lane + 1) // LANES] for lane in range(LANES)]
    with ThreadPoolExecutor(LANES) as threads:
        return [result for part in threads.map(lambda part: list(work(part)), filter(None, parts)) for result in part]
