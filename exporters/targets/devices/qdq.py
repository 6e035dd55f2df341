"""What the NPUs that take our QDQ file share: holding a graph to their table, and naming the ops that they refuse."""

from collections.abc import Iterable, Iterator, Sequence

from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...records.devices import Analysis, Unmapped
from ...records.errors import StageError
from .analysis import Finding, activations, fatal, phases, report, with_fixed_sizes
from .support import Runtime

CUT_OFF = "Replace it, or end the model before it with model.outputs and do that step in your application."
_MOST_NAMED = 5


def findings(table: Runtime, op: Op) -> Iterator[Finding]:
    """Yields what a table has against an op."""
    if not (support := table[op.name]).runs:
        yield fatal("Its toolchain has no such op.", support.remedy or CUT_OFF)
    elif any(value.quantization and value.dtype == "int16" for value in activations(op)):
        yield fatal("Its toolchain takes no signed 16-bit activations.", "Keep it in int8 or float32.")
    yield from support.limits(op)


def predict(target: str, table: Runtime, graph: Graph, note: str) -> Analysis:
    """Predicts which ops run on the NPU. It takes turns with the CPU as often as it has to."""
    graph, _ = with_fixed_sizes(graph)
    found = [list(findings(table, op))[:1] for op in graph.ops]
    turns = phases(graph, found)
    mapped = [index for index, turn in enumerate(turns) if turn % 2]
    return report(target, graph, found, mapped, len({turns[index] for index in mapped}), note)


def require_taken(device: str, table: Runtime, graphs: Iterable[Graph]) -> None:
    """Raises a StageError that names the ops for which the toolchain would refuse the whole model."""
    every = ((op, found) for graph in graphs for op in graph.ops for found in findings(table, op))
    if refused := [(op, found) for op, found in every if found.effect == "rejects_file"]:
        ops = [as_unmapped(op, found.reason) for op, found in refused]
        raise refusal(device, ops, " ".join(dict.fromkeys(found.remedy for _, found in refused)))


def refusal(device: str, refused: Sequence[Unmapped], remedy: str = CUT_OFF) -> StageError:
    """Returns the error for these ops."""
    return StageError(f"The {device} cannot run this model. {name_ops(refused)} {remedy}")


def name_ops(ops: Sequence[Unmapped]) -> str:
    """Names each kind of op once, at its first place, with the number of others and the reason."""
    alike: dict[tuple[str, str], list[Unmapped]] = {}
    for entry in ops:
        alike.setdefault((entry["op"], entry["reason"]), []).append(entry)
    sentences = [
        f"{kind} at {first.get('tensor')}{f' and {len(others)} more' if others else ''}: {reason}"
        for (kind, reason), (first, *others) in alike.items()
    ]
    rest = dict.fromkeys(kind for kind, _ in list(alike)[_MOST_NAMED:])
    return " ".join(sentences[:_MOST_NAMED]) + f" Also {', '.join(rest)}." * bool(rest)


def as_unmapped(op: Op, reason: str) -> Unmapped:
    return {"op": op.name, "tensor": op.place["tensor"], "module": op.place["module"], "reason": reason}


def traced(graphs: Iterable[Graph], kind: str, node: str, reason: str) -> Unmapped:
    """Describes a node that a toolchain reports. The writer begins a node's name with that of its op's result."""
    sources = [op for graph in graphs for op in graph.ops if node.startswith(f"{op.result.name}/")]
    if not (source := max(sources, key=lambda op: len(op.result.name), default=None)):
        return {"op": kind, "tensor": node, "reason": reason}
    return {**as_unmapped(source, reason), "op": kind}
