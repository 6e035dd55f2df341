"""Passes on ONNX models. They have the same interface as those on the graph."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import onnx

from ...records.devices import Change
from ..passes.base import Pass, whole_file
from ..passes.checking import Checked, run_checked
from .evaluating import TOLERANCE


@dataclass
class ProtoHolder:
    """What an ONNX pass edits. A pass replaces the proto and never changes it, so copies share it at no cost."""

    proto: onnx.ModelProto

    def copy(self) -> "ProtoHolder":
        """Another holder of the same proto."""
        return ProtoHolder(self.proto)

    def update(self, proto: onnx.ModelProto, name: str) -> list[Change]:
        """Takes the result of the pass of this name, and returns its change. The proto that it had counts as none."""
        before, self.proto = self.proto, proto
        return [] if proto is before else [whole_file(name, exact=False)]


def onnx_pass(name: str, function: Callable[[onnx.ModelProto], onnx.ModelProto]) -> Pass[ProtoHolder]:
    """Makes a pass of a function that returns a new model, or the one that it was given if it has nothing to do."""
    return Pass(name, lambda holder: holder.update(function(holder.proto), name))


def run_passes(
    model: onnx.ModelProto, passes: Iterable[Pass[ProtoHolder]], error_of: Callable[[onnx.ModelProto], float]
) -> Checked[onnx.ModelProto]:
    """Runs the passes that keep the model's results within float rounding, as `run_checked` describes."""
    checked = run_checked(ProtoHolder(model), passes, lambda holder: error_of(holder.proto), TOLERANCE)
    return Checked(checked.model.proto, checked.kept, checked.left_out, checked.warnings)
