"""Lets stages that differ only in their parameters, as a sweep's points do, share what they work out on the way."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Memo:
    """Keeps results in a worker's memory, for later runs of the same stage on the same inputs."""

    def __init__(self, *, keeps: bool) -> None:
        self._keeps, self._known = keeps, dict[Hashable, Any]()

    def once(self, question: Hashable, answer: Callable[[], _Result]) -> _Result:
        """Returns the answer, which must follow from the stage's inputs and the question alone. Never change it."""
        if not self._keeps:
            return answer()
        if question not in self._known:
            self._known[question] = answer()
        return self._known[question]


NO_MEMO = Memo(keeps=False)  # for a stage that has no like, which would only hold on to memory
