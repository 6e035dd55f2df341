"""Starts, prepares and stops workers, by looking at the stages that are still to come."""

import itertools
from collections.abc import Callable, Collection, Mapping

from .graph import Node
from .pool import Pool
from .stage import WorkerKind

# For so many stages a free core imports ahead. A framework's stage takes seconds, which is time to import for them all.
_NEXT_FEW, _WHOLE_BUILD = 3, 30
# ONNX's libraries double a worker's size. With so many bytes of samples to come, it pays to start one without them.
_ONNX_TOOLS, _MANY_SAMPLE_BYTES = {"onnx", "onnxruntime"}, 2**24
Unsettled = Mapping[tuple[WorkerKind, bool], Collection[Node]]  # in order, by their worker and whether they run alone


class Foresight:
    """Serves one run of a scheduler, which keeps `unsettled` up to date. `input_bytes` measures a node's input."""

    def __init__(
        self, pool: Pool, unsettled: Unsettled, input_bytes: Callable[[Node, str], int], keep_warm: bool
    ) -> None:
        self._pool, self._unsettled, self._input_bytes, self._keep_warm = pool, unsettled, input_bytes, keep_warm
        nodes = [node for nodes in unsettled.values() for node in nodes]
        # Beside a framework's gigabyte, they would not be worth a new worker's imports.
        may_retire = not keep_warm and all(node.stage.worker == "plain" for node in nodes)
        self._with_onnx = [node for node in nodes if may_retire and _ONNX_TOOLS.intersection(node.stage.tools)]

    def stop_needless(self, running: set[Node]) -> None:
        """Gives back the memory of the libraries that no remaining stage needs."""
        if not self._keep_warm:
            self._pool.keep_only({"plain", *(node.stage.worker for node in self._next_of_each_kind(running))})
        plain = self._unsettled.get(("plain", False), ())
        if self._with_onnx and all(node in running or node not in plain for node in reversed(self._with_onnx)):
            coming = itertools.islice(plain, _WHOLE_BUILD)
            if any(self._input_bytes(node, "samples") >= _MANY_SAMPLE_BYTES for node in coming):
                self._pool.retire({node.stage.function for node in self._with_onnx})
            if running.isdisjoint(self._with_onnx):
                self._with_onnx = []

    def import_ahead(self, running: set[Node]) -> None:
        """Has workers import for the next stages, unless one of those needs the machine to itself."""
        upcoming = [node.stage for node in self._next_of_each_kind(running)]
        if any(stage.alone for stage in upcoming):
            return
        for stage in upcoming:
            if stage.worker != "plain":
                self._pool.warm(stage.worker, [stage.function])
        waiting = (node.stage.function for node in self._unsettled.get(("plain", False), ()) if node not in running)
        if any(node.stage.worker != "plain" for node in running):
            self._pool.prepare("plain", dict.fromkeys(itertools.islice(waiting, _WHOLE_BUILD)).keys())
        else:
            self._pool.prepare("plain", itertools.islice(waiting, _NEXT_FEW))

    def _next_of_each_kind(self, running: set[Node]) -> list[Node]:
        firsts = (next((node for node in nodes if node not in running), None) for nodes in self._unsettled.values())
        return [node for node in firsts if node]
