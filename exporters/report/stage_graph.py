"""Lays out a run's stages in rows, each below what it needs. Stages of one name share a box."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from edgebake.engine.graph import Node
from edgebake.engine.scheduler import Scheduler

BOX_WIDTH, BOX_HEIGHT, _ACROSS, _DOWN = 178, 40, 192, 62
_GAP, _CLEARANCE = _DOWN - BOX_HEIGHT, 6


@dataclass
class Box:
    name: str
    count: int
    state: str  # "failed", "skipped", "ran" or "cached"
    caption: str
    x: float = 0
    y: float = 0


@dataclass
class StageGraph:
    boxes: list[Box]
    ran: int
    cached: int
    seconds: float
    edges: list[str] = field(default_factory=list)  # SVG paths
    width: float = 0
    height: float = 0


def draw_stages(nodes: list[Node], run: Scheduler) -> StageGraph:
    """`nodes` come each after its parents."""
    groups, parents = defaultdict[str, list[Node]](list), defaultdict[str, set[str]](set)
    for node in nodes:
        groups[_family(node)].append(node)
        parents[_family(node)] |= {_family(parent) for parent in node.parents} - {_family(node)}
    ancestors: dict[str, set[str]] = {}

    def trace(name: str) -> set[str]:
        if name not in ancestors:
            ancestors[name] = set()
            ancestors[name] = parents[name].union(*map(trace, parents[name]))
        return ancestors[name]

    depths: dict[str, int] = {}
    for name in sorted(groups, key=lambda name: len(trace(name))):
        parents[name] -= set().union(*map(trace, parents[name]))  # an edge that a longer path implies is clutter
        depths[name] = 1 + max((depths.get(parent, 0) for parent in parents[name]), default=-1)
    boxes = {name: _box(name, members, run) for name, members in groups.items()}
    outcomes = [run.outcomes[node] for node in nodes]
    ran = sum(not outcome.cached and outcome.status != "skipped" for outcome in outcomes)
    graph = StageGraph([*boxes.values()], ran, sum(o.cached for o in outcomes), sum(o.seconds for o in outcomes))
    for depth in sorted(set(depths.values())):
        wishes = {n: fmean([boxes[p].x for p in parents[n]] or [0]) for n in groups if depths[n] == depth}
        row = sorted(wishes, key=wishes.__getitem__)
        for position, name in enumerate(row):
            boxes[name].x = max(wishes[name], boxes[row[position - 1]].x + _ACROSS) if position else wishes[name]
            boxes[name].y = depth * _DOWN
        drift = fmean(boxes[name].x - wishes[name] for name in row)
        for name in row:
            boxes[name].x -= drift
    left = min(box.x for box in graph.boxes)
    for box in graph.boxes:
        box.x = round(box.x - left)
    graph.edges = [
        _edge(boxes[parent], boxes[name], graph.boxes) for name in groups for parent in sorted(parents[name])
    ]
    graph.width = max(box.x for box in graph.boxes) + BOX_WIDTH
    graph.height = max(box.y for box in graph.boxes) + BOX_HEIGHT
    return graph


def _family(node: Node) -> str:
    """Shards go by a common name."""
    return re.sub(r"[#:]\d+(?=\[|$)", " shard", node.name)


def _box(name: str, nodes: list[Node], run: Scheduler) -> Box:
    outcomes = [run.outcomes[node] for node in nodes]
    states = [{"done": "cached" if o.cached else "ran"}.get(o.status, o.status) for o in outcomes]
    state = min(states, key=("failed", "skipped", "ran", "cached").index)
    if state == "cached":
        saved = sum(run.entries[node].record.seconds for node in nodes)
        caption = f"cached, saves {saved:.1f} s" if saved >= 0.05 else "cached"
    elif len(set(states)) > 1:
        caption = ", ".join(f"{states.count(other)} {other}" for other in dict.fromkeys(states))
    else:
        caption = state
    if seconds := sum(outcome.seconds for outcome in outcomes):
        caption += f", {seconds:.1f} s"
    return Box(name, len(nodes), state, caption)


def _edge(start: Box, end: Box, boxes: list[Box]) -> str:
    """It runs down the nearest lane that no box stands in, since passing behind one would look like feeding it."""
    x1, y1, x2, y2 = start.x + BOX_WIDTH / 2, start.y + BOX_HEIGHT, end.x + BOX_WIDTH / 2, end.y
    if not (between := [box.x for box in boxes if start.y < box.y < end.y]):
        return f"M{x1:g} {y1:g}{_bend(x1, y1, x2)}"
    lanes = [x1, x2, *(x + offset for x in between for offset in (-_CLEARANCE, BOX_WIDTH + _CLEARANCE))]
    free = (lane for lane in lanes if not any(x - _CLEARANCE < lane < x + BOX_WIDTH + _CLEARANCE for x in between))
    lane = min(free, key=lambda lane: abs(lane - x1) + abs(lane - x2))
    return f"M{x1:g} {y1:g}{_bend(x1, y1, lane)}V{y2 - _GAP:g}{_bend(lane, y2 - _GAP, x2)}"


def _bend(x: float, y: float, to_x: float) -> str:
    return f"C{x:g} {y + _GAP:g} {to_x:g} {y:g} {to_x:g} {y + _GAP:g}"
