"""Tries the exporters in turn until one gives a right graph, and says what is in the way if none does."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch

from ...compiler.onnx.modules import name_after_modules
from ...compiler.onnx.training_mode import refuse_training_and_randomness
from ...data.other_sizes import Axes
from ...records.contract import Contract
from ...records.errors import StageError
from .export_check import ExportCheck
from .patching import Exportable
from .tracing import Route, to_onnx
from .watching import Place, place_of_error, place_of_op

_OP = re.compile(r"\b(?:aten|prims?|torchvision|quantized\w*)(?:::|\.)(\w+)|export of operator (\w+)")


@dataclass
class Attempt:
    """What came of one route."""

    route: Route
    model: onnx.ModelProto | None = None
    failure: Exception | None = None  # of the exporter, or else of ONNX Runtime on its result
    error: float | None = None  # if the graph runs, and is wrong
    doubt: str | None = None  # why it is wrong, if that is known

    @property
    def is_right(self) -> bool:
        return not self.failure and self.error is None


class Export:
    """The export of one module."""

    def __init__(self, module: Exportable, contract: Contract, example: list[np.ndarray], axes: Axes) -> None:
        self._module, self._contract, self._axes = module, contract, axes
        self._example = tuple(map(torch.tensor, example))
        self._check = ExportCheck(module, contract, example, axes)

    def best(self, routes: list[Route]) -> Attempt:
        """The first attempt that is right. If none is, the first that runs, which verification then judges."""
        made: list[Attempt] = []
        for route in routes:
            if any(earlier.route.exporter == route.exporter and not _may_be_the_opset(earlier) for earlier in made):
                continue
            made.append(attempt := self._attempt(route))
            if attempt.error and not route.is_dynamo and (places := self._check.branching):
                with contextlib.suppress(Exception), self._scripted(places):  # TorchScript takes only some Python
                    attempt = self._attempt(route)
            if attempt.is_right:
                return attempt
        if wrong := next((attempt for attempt in made if not attempt.failure), None):
            wrong.doubt = self._doubt()
            return wrong
        if made[0].model:  # ONNX Runtime may lack only a node that onnxslim or the user's rewrite removes
            return made[0]
        raise StageError(self._refusal(made)) from made[-1].failure

    def _attempt(self, route: Route) -> Attempt:
        attempt, contract = Attempt(route), self._contract
        names = [tensor.name for tensor in contract.inputs], [tensor.name for tensor in contract.outputs]
        try:
            attempt.model = to_onnx(self._module, self._example, *names, route, **self._dynamic(route))
        except Exception as error:
            attempt.failure = error
        if attempt.model:
            paths = {path for path, _ in self._module.wrapped.named_modules(remove_duplicate=False)}
            name_after_modules(attempt.model, paths, "wrapped")
            refuse_training_and_randomness(attempt.model)
            try:
                attempt.error = self._check.error_of(attempt.model)
            except Exception as error:
                attempt.failure = error
        print(
            f"{route}:", attempt.failure or (f"off by {attempt.error:.3g} of its range" if attempt.error else "right")
        )
        return attempt

    def _dynamic(self, route: Route) -> dict[str, Any]:
        """Each exporter has its own way to be told of dynamic axes."""
        contract, axes = self._contract, self._axes
        named = {t.name: {int(axis): size for axis, size in axes.get(t.name, {}).items()} for t in contract.inputs}
        if route.is_dynamo:
            return {"dynamic_shapes": (tuple(named.values()),)} if axes else {}
        varying = {tensor.name: {0: "detections"} for tensor in contract.outputs if tensor.varies}
        return {"dynamic_axes": {name: own for name, own in named.items() if own} | varying or None}

    @contextlib.contextmanager
    def _scripted(self, places: list[Place]) -> Iterator[None]:
        """Compiles these modules for the while, so that their branches and loops become If and Loop nodes."""
        with contextlib.ExitStack() as undo:
            for path in sorted({f"wrapped.{place.path}".rstrip(".") for place in places}, key=len, reverse=True):
                original = self._module.get_submodule(path)
                self._module.set_submodule(path, torch.jit.script(original))
                undo.callback(self._module.set_submodule, path, original)
            yield

    def _doubt(self) -> str | None:
        if places := self._check.branching:
            return (
                f"Python code in {places[0]} depends on the values in a tensor, and the export records only the path "
                "that it took for one example. Use tensor ops there, such as torch.where for a branch, or make that "
                "module compile with torch.jit.script."
            )
        if self._check.unpacks:
            return (
                f"The result of pad_packed_sequence in {self._check.unpacks} has a length that depends on the data. "
                "Pass it total_length, and mask the padding in what follows."
            )
        return None

    def _refusal(self, made: list[Attempt]) -> str:
        """Names the module and the op at which each exporter stopped."""
        last = {attempt.route.exporter: attempt for attempt in made}
        ops = [_op_named(attempt.failure) for attempt in reversed(last.values())]
        places = [place_of_error(self._module.wrapped, attempt.failure) for attempt in reversed(last.values())]
        with contextlib.suppress(Exception), torch.no_grad():  # the tracer itself may be what fails
            traced = torch.jit.trace(self._module, self._example, check_trace=False)
            places = [place_of_op(self._module.wrapped, traced, op) for op in ops if op] + places
        place = next(filter(None, places), None)
        reasons = " ".join(f"{attempt.route} says: {_reason(attempt.failure)}." for attempt in last.values())
        remedy = "Write that part with other ops, or move it out of the model and into your application"
        other = "" if len(last) > 1 else ", or allow the other exporter with onnx.exporter=auto"
        return f"ONNX export failed{f' in {place}' if place else ''}. {reasons} {remedy}{other}."


def _may_be_the_opset(attempt: Attempt) -> bool:
    """Whether a newer opset could help. It cannot if the graph ran, or if dynamo could not even trace the module."""
    return bool(attempt.failure) and type(attempt.failure).__name__ != "TorchExportError"


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error and its causes, with the deepest first."""
    return [*_causes(error.__cause__), error] if error else []


def _op_named(error: BaseException | None) -> str | None:
    matches = (_OP.search(str(cause)) for cause in _causes(error))
    return next((match[1] or match[2] for match in matches if match), None)


def _reason(error: BaseException | None) -> str:
    """The first sentence of the deepest cause. The log has all of it."""
    text = " ".join(str(_causes(error)[0]).split())
    return re.split(r"\. | \[Caused by", re.sub(r"^\[ONNXRuntimeError\] : \d+ : ", "", text))[0][:200].rstrip(".")
