"""What every device's analysis shares: findings about ops, the partition that follows, and its JSON."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.ir.values import Value
from ...compiler.passes.sizes import fix_sizes
from ...records.devices import Analysis, Effect, FindingKind, OpFinding


@dataclass(frozen=True)
class Finding:
    """`effect` is what the prediction assumes. It is certain for a blocker, and the likelier case otherwise."""

    section: FindingKind
    effect: Effect
    reason: str
    remedy: str


def blocker(reason: str, remedy: str) -> Finding:
    return Finding("blockers", "cpu", reason, remedy)


def fatal(reason: str, remedy: str) -> Finding:
    return Finding("blockers", "rejects_file", reason, remedy)


def risk(reason: str, remedy: str, expect_cpu: bool = False) -> Finding:
    return Finding("risks", "cpu" if expect_cpu else "maps", reason, remedy)


def may_map(reason: str) -> Finding:
    return Finding("may_map", "maps", reason, "Confirm it on the real toolchain.")


def activations(op: Op) -> list[Value]:
    """The op's inputs and outputs that are computed at run time. The state of a recurrent op is not among them."""
    computed = (value for value in (*op.inputs, *op.outputs) if not value.is_constant)
    return [value for value in computed if "isVariable" not in (value.verbatim or ())]


def with_fixed_sizes(graph: Graph) -> tuple[Graph, int | None]:
    """A copy with the sizes that the file stores, and the position of the op from which open sizes spread, if any."""
    open_at = (i for i, op in enumerate(graph.ops) if not all(value.has_fixed_shape for value in activations(op)))
    fix_sizes(fixed := graph.copy())
    return fixed, next(open_at, None)


def phases(graph: Graph, findings: list[list[Finding]]) -> list[int]:
    """For each op, the earliest turn in which it can run. The CPU has the even turns and the device the odd ones."""
    ready: dict[Value, int] = {}
    turns = []
    for op, found in zip(graph.ops, findings, strict=True):
        on_device = all(finding.effect == "maps" for finding in found)
        turn = max((ready.get(value, 0) for value in op.inputs), default=0)
        turns.append(turn if turn % 2 == on_device else turn + 1)
        ready.update(dict.fromkeys(op.outputs, turns[-1]))

    # Expanding a float16 weight is part of the op that reads it.
    first_use: dict[Value, int] = {}
    for index, op in reversed(list(enumerate(graph.ops))):
        if turns[index] % 2 and isinstance(op, ops.Dequantize) and op.x.is_constant:
            turns[index] = first_use.get(op.result, turns[index])
        first_use.update(dict.fromkeys(op.inputs, turns[index]))
    return turns


def report(
    target: str, graph: Graph, findings: list[list[Finding]], mapped: Iterable[int], partitions: int, note: str
) -> Analysis:
    """`mapped` holds the indices of the ops on the device."""
    sections: dict[str, list[OpFinding]] = {"blockers": [], "risks": [], "may_map": [], "conversions": []}
    for index, (op, found) in enumerate(zip(graph.ops, findings, strict=True)):
        for finding in found:
            sections[finding.section].append(
                {
                    "index": index,
                    **op.place,
                    "effect": finding.effect,
                    "reason": finding.reason,
                    "remedy": finding.remedy,
                }
            )

    causes = [entry for entry in (*sections["blockers"], *sections["risks"]) if entry["effect"] != "maps"]
    causes.sort(key=lambda entry: entry["index"])
    rejections = [entry for entry in causes if entry["effect"] == "rejects_file"]
    on_device = set() if rejections else set(mapped)
    excluded = {entry["index"] for entry in (*causes, *sections["conversions"])}
    names = [op.name for op in graph.ops]
    return {
        "target": target,
        "ops_total": len(names),
        "ops_mapped": len(on_device),
        "mapped_share": len(on_device) / len(names) if names else 0.0,
        "ops_stranded": len(names) - len(on_device | excluded),
        "partitions": 0 if rejections else partitions,
        "rejected": bool(rejections),
        "cut": rejections[0] if rejections else _cut(graph, causes, on_device),
        "mapped": _tally(name for index, name in enumerate(names) if index in on_device),
        "unmapped": _tally(name for index, name in enumerate(names) if index not in on_device),
        "blockers": sections["blockers"],
        "risks": sections["risks"],
        "may_map": sections["may_map"],
        "conversions": sections["conversions"],
        "note": note,
    }


def _cut(graph: Graph, causes: list[OpFinding], on_device: set[int]) -> OpFinding | None:
    """The op that ends the device's part; failing that, the one that delays its start."""
    results = {value for index in on_device for value in graph.ops[index].outputs}
    following = (entry for entry in causes if results.intersection(graph.ops[entry["index"]].inputs))
    return next(following, causes[0] if causes else None)


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(names).items()))
