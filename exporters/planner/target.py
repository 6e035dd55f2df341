"""What a target is, and how one is found by name."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ..config.plugins import find
from ..engine.graph import Node, Output
from ..engine.stage import Stage
from ..inference.formats import format_of
from ..records.quantization import Kernels

if TYPE_CHECKING:
    from .pipeline import Pipeline


@dataclass(frozen=True)
class Built:
    """Its node writes the model and contract.json, and may write details.json and a folder `beside` of more files."""

    node: Node
    format: str  # the runtime that opens it
    file: str  # its name in the output folder
    twin: "Built | None" = None  # the same model for the CPU, where this one needs a device
    min_mapped: dict[str, float] = field(default_factory=dict)  # by the section of the recipe that sets it
    cannot_run: str | None = None  # why this machine cannot run it
    further_sets: tuple[str, ...] = ()  # of samples in other sizes, on which only its tensors are compared
    core: "Built | None" = None  # the network without the consumer's post-processing, which is measured in its place
    checks: Output | None = None  # the consumer's own, which join the verdict
    # Measures it in a simulator, where edgebake has no runtime for its format. It is given what `measure` is, with the
    # node's whole folder as `artifact` and the twin's as `twin`.
    simulation: Stage | None = None
    stored_as: str | None = None  # what the node calls it, where that does not follow from its format
    is_in_segments: bool = False  # each of which needs a device of its own
    runs_alone: bool = False  # running it takes nothing from `beside`, so a change there repeats no run

    @property
    def model_name(self) -> str:
        return self.stored_as or format_of(self.format).model_name


@dataclass(frozen=True)
class Target:
    plan: Callable[["Pipeline"], Built]  # adds its stages, and refuses what it cannot use
    activations: Literal["float", "int16", "int8"] = "float"
    is_npu: bool = False
    is_checkpoint: bool = False  # if a target made from this one fails, this one is judged too
    settings: type | None = None  # a dataclass, which recipes hold under the target's name
    has_integer_weights: bool = False  # although its activations are float
    on_the_way: Callable[["Pipeline"], Built] | None = None  # what others are made from, where `plan` may give another
    shows: Callable[["Pipeline"], Node] | None = None  # a checkpoint is also judged for what is made from this node
    takes_dynamic_axes: bool = False  # those of onnx.dynamic_axes
    # What it does about tflite.dynamic_axes. An NPU's compiler needs every size, so a target refuses unless it says so.
    with_open_sizes: Literal["opens", "keeps_fixed", "refuses"] = "refuses"
    npu: Kernels | None = None  # the NPU that its INT8 model is quantized for
    usage: str = ""  # how a device takes its `{file}`, in a sentence for the report

    @property
    def is_integer(self) -> bool:
        return self.activations != "float"


def find_target(name: str) -> Target:
    return find("target", name)
