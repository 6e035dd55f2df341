"""What takes a build to a device that has no edgebake: infer.py, labels.txt and a golden sample."""

from msgspec import Struct

from ...engine.graph import Node
from ...engine.scheduler import Scheduler
from ...engine.stage import Job, stage
from ...inference.formats import LITERT
from ...planner.plan import Plan
from ...planner.target import find_target
from ...records.manifest import SCRIPT, TWIN_SUFFIX

SPREADS = "spreads.json"  # of the golden outputs, by label; they go into the manifest


class Shipped(Struct):
    file: str
    format: str
    target: str
    label: str  # of the artifact whose golden samples it has to match: for an NPU file, its twin
    has_golden: bool
    is_integer: bool


@stage("file/* samples tokenizer?", f"{SCRIPT} {SPREADS} golden?", tools=(*LITERT, "pillow"))
def hand_off(job: Job, shipped: list[Shipped], golden_data: bool) -> None:
    from . import trying

    trying.hand_off(job, shipped, golden_data)


def plan_handoff(plan: Plan, run: Scheduler | None = None) -> list[Node]:
    """One stage for all TFLite files, or none. After a run, it leaves out those that could not be built."""
    shipped, inputs = [], {}
    for item in plan.deliverables:
        if run is None or all(node in run.entries for node in item.goals):
            label = item.target + TWIN_SUFFIX * bool(item.built.twin)
            is_integer = find_target(item.target).is_integer
            for built in (item.built.twin, item.built):
                if built and built.format in ("tflite", "edgetpu"):
                    has_golden = bool(plan.recipe.release.golden) and not built.core
                    shipped.append(Shipped(built.file, built.format, item.target, label, has_golden, is_integer))
                    inputs[f"file/{built.file}"] = built.node / "."
    if not shipped:
        return []
    originals = plan.deliverables[0].pipeline.originals
    inputs["samples"] = originals.evaluation_inputs(next(iter(originals.sets)))["samples"]
    return [
        originals.graph.add("handoff", hand_off(shipped, plan.recipe.release.golden_data), inputs | originals.tokenizer)
    ]


def format_labels(names: list[str]) -> bytes:
    """A line for each class."""
    return "".join(f"{' '.join(name.splitlines())}\n" for name in names).encode(errors="backslashreplace")
