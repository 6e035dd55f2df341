"""The backstop for whatever the cache cannot see: what it gave for the model is compared with a new build of that."""

from dataclasses import replace

from ...engine.graph import Graph, Node, lineage
from ...engine.scheduler import Scheduler
from ...engine.stage import Job, stage
from ...planner.plan import Plan
from ...records.files import write_json
from .checks import Check, judged

_MODEL, _OUTPUTS, _CONTRACT = "model.onnx", "outputs.bin", "contract.json"


@stage("stored fresh", "differences.json", tools=("onnx",))
def compare_builds(job: Job) -> None:
    from . import fingerprints

    stored, fresh, differences = job.inputs["stored"], job.inputs["fresh"], []
    for name, what, is_same in (
        (_MODEL, "graph or weights", fingerprints.is_same_model),
        (_OUTPUTS, "outputs", fingerprints.are_same_outputs),
        (_CONTRACT, "inputs, outputs or labels", lambda one, other: one.read_bytes() == other.read_bytes()),
    ):
        if (stored / name).exists() and not is_same(stored / name, fresh / name):
            differences.append(what)
    write_json(job.out / "differences.json", differences)


def check_freshness(name: str, plan: Plan, run: Scheduler) -> Check:
    """What proves stale is taken out of the store."""
    stored = [node for node in lineage(plan.goals) if _may_be_stale(node, plan, run)]
    fresh = {node: replace(node, name=f"afresh:{node.name}", after=[], afresh=True) for node in stored}
    run.run(fresh.values())
    errors = [
        f"Without the cache, the stage {node.name} fails: {run.outcomes[again].error}"
        for node, again in fresh.items()
        if again not in run.entries
    ]
    # Other bytes may still be the same model, if the store was filled on another processor.
    comparisons = [
        Graph().add(f"compare:{node.name}", compare_builds, {"stored": node / ".", "fresh": again / "."})
        for node, again in fresh.items()
        if not errors and run.entries[node].digest(".") != run.entries[again].digest(".")
    ]
    run.run(comparisons)
    errors += [str(run.outcomes[node].error) for node in comparisons if node not in run.entries]
    found = [] if errors else [what for node in comparisons for what in run.read(node / "differences.json", list[str])]
    for node in stored if errors or found else ():
        run.discard(node)
    if errors:
        return Check(name, "fresh", "error", errors[0])
    problem = (
        f"The cached model was out of date: a fresh build differs in its {' and its '.join(dict.fromkeys(found))}. "
        "It has been removed from the cache, so run the release again. If your code reads a file in a way that "
        "edgebake cannot see, such as from C code or another process, list that file in model.depends."
    )
    return judged(name, "fresh", [problem] if found else [], "Its weights and outputs are those of a fresh build.")


def _may_be_stale(node: Node, plan: Plan, run: Scheduler) -> bool:
    """A stage that loads the model or runs the user's code on it, unless this very release has run it."""
    if not run.outcomes[node].cached or not {_MODEL, _OUTPUTS, _CONTRACT} & set(node.stage.writes):
        return False
    is_source = node is plan.deliverables[0].pipeline.originals.source
    return is_source or bool(node.keyed_parents) or run.entries[node].record.ran_users_code
