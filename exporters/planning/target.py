"""What a target is, and how one is found by name."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from edgebake.engine.graph import Node

if TYPE_CHECKING:
    from edgebake.planning.pipeline import Pipeline

# What an artifact's node calls it, by format. The node also writes contract.json, and may write details.json for the
# manifest and a folder `beside` of further files.
MODEL_NAMES = {"onnx": "model.onnx", "saved_model": "saved_model", "pb": "model.pb"}


@dataclass(frozen=True)
class Built:
    node: Node
    format: str  # the runtime that opens it
    file: str  # its name in the output folder
    twin: "Built | None" = None  # the same model for the CPU, where this one needs a device
    min_mapped: dict[str, float] = field(default_factory=dict)  # by the section of details.json that reports it
    cannot_run: str | None = None  # why this machine cannot run it

    @property
    def model_name(self) -> str:
        return MODEL_NAMES.get(self.format, "model.tflite")


@dataclass(frozen=True)
class Target:
    plan: Callable[["Pipeline"], Built]
    activations: Literal["float", "int16", "int8"] = "float"
    is_npu: bool = False


def find_target(name: str) -> Target:
    return importlib.import_module(f"edgebake.targets.{name}").TARGET
