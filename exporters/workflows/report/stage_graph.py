"""Lays out a run's stages in rows, each below what it needs. Stages of one name share a box."""

import re
from collections import defaultdict
from itertools import pairwise
from typing import Any

from msgspec import Struct

from ...engine.graph import Node
from ...engine.scheduler import Scheduler

BOX_WIDTH, BOX_HEIGHT, _ACROSS, _DOWN = 178, 40, 192, 62


class Box(Struct):
    name: str
    count: int
    state: str  # "failed", "skipped", "ran" or "cached"
    caption: str
    x: float = 0
    y: float = 0


class StageGraph(Struct):
    boxes: list[Box]
    ran: int
    cached: int
    seconds: float
    edges: list[str]  # SVG paths
    width: float
    height: float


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

    boxes = [_box(name, groups[name], run) for name in sorted(groups, key=lambda name: len(trace(name)))]
    # An edge that a longer path implies is clutter.
    nearest = [parents[box.name] - set().union(*map(trace, parents[box.name])) for box in boxes]
    places, edges = _lay_out([[i for i in range(at) if boxes[i].name in names] for at, names in enumerate(nearest)])
    for index, box in enumerate(boxes):
        box.x, box.y = places[index]
    outcomes = [run.outcomes[node] for node in nodes]
    ran = sum(not outcome.cached and outcome.status != "skipped" for outcome in outcomes)
    size = max(x for x, _ in places.values()) + BOX_WIDTH, max(box.y for box in boxes) + BOX_HEIGHT
    return StageGraph(boxes, ran, sum(o.cached for o in outcomes), sum(o.seconds for o in outcomes), edges, *size)


def _lay_out(parents: list[list[int]]) -> tuple[dict[Any, tuple[int, int]], list[str]]:
    """Each box's corner, and the edges. A box's parents come before it; numbers past the boxes are bends in edges."""
    from fast_sugiyama import from_edges

    root = len(parents)  # not drawn: it joins unconnected parts
    links = [(parent, child) for child, above in enumerate(parents) for parent in above or [root]]
    layout: Any = from_edges(  # these options keep a build of many targets narrowest
        links, None, _ACROSS, dummy_vertices=True, ranking_type="up", crossing_minimization="median", transpose=False
    )
    ((points, _, _, steps),) = layout
    left, top = min(x for _, (x, _) in points), max(y for index, (_, y) in points if index < root)
    places = {index: (round(x - left), round((top - y) / _ACROSS) * _DOWN) for index, (x, y) in points}
    routes, onward = [list(step) for step in sorted(steps) if step[0] < root], dict(steps)
    for route in routes:
        while route[-1] > root:
            route.append(onward[route[-1]])
    return places, [_path([places[index] for index in route]) for route in routes]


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


def _path(route: list[tuple[int, int]]) -> str:
    points = [(x + BOX_WIDTH // 2, y) for x, y in route]
    bends = (f"V{y + BOX_HEIGHT}C{x} {y2} {x2} {y + BOX_HEIGHT} {x2} {y2}" for (x, y), (x2, y2) in pairwise(points))
    return f"M{points[0][0]} {points[0][1] + BOX_HEIGHT}{''.join(bends)}"
