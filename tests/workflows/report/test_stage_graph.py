import itertools
import random
import re
from types import SimpleNamespace

import pytest

from edgebake.engine.graph import Node, Output
from edgebake.engine.scheduler import Outcome
from edgebake.workflows.report.stage_graph import BOX_HEIGHT, BOX_WIDTH, draw_stages


def draw(names, parents):
    nodes = []
    for name, above in zip(names, parents, strict=True):
        nodes.append(Node(name, None, {str(index): Output(nodes[index], "out") for index in above}))
    return draw_stages(nodes, SimpleNamespace(outcomes=dict.fromkeys(nodes, Outcome("done"))))


def links(graph):
    """The names at both ends of each edge, none of which may pass behind a box."""
    tops = {(box.x + BOX_WIDTH // 2, box.y): box.name for box in graph.boxes}
    for edge in graph.edges:
        start, *bends, end = [(int(x), int(y)) for x, y in re.findall(r"(\d+) (\d+)(?=V|$)", edge)]
        assert not any(box.y == y and box.x <= x <= box.x + BOX_WIDTH for box in graph.boxes for x, y in bends)
        assert start[1] < end[1]
        yield tops[start[0], start[1] - BOX_HEIGHT], tops[end]


def test_an_edge_that_a_longer_path_implies_is_left_out():
    graph = draw("abcdef", [[], [0], [0, 1], [0], [2, 3], []])
    assert sorted(map("".join, links(graph))) == ["ab", "ad", "bc", "ce", "de"]


@pytest.mark.parametrize("repeats_names", [False, True])  # which can close a cycle among the boxes
def test_boxes_stand_apart_and_edges_join_a_stage_to_what_it_needs(repeats_names):
    for count in range(1, 40):
        chance = random.Random(count)
        names = [str(chance.randrange(count) if repeats_names else index) for index in range(count)]
        parents = [chance.sample(range(index), min(index, chance.randrange(4))) for index in range(count)]
        graph = draw(names, parents)
        assert sorted(box.name for box in graph.boxes) == sorted(set(names))
        assert set(links(graph)) <= {
            (names[i], name) for name, above in zip(names, parents, strict=True) for i in above
        }
        assert all(a.y != b.y or abs(a.x - b.x) > BOX_WIDTH for a, b in itertools.combinations(graph.boxes, 2))
        assert all(0 <= b.x <= graph.width - BOX_WIDTH and 0 <= b.y <= graph.height - BOX_HEIGHT for b in graph.boxes)
