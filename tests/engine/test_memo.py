from edgebake.engine.graph import Graph
from edgebake.engine.scheduler import Scheduler
from tests.engine import stages
from tests.engine.conftest import ROOT


def test_stages_share_work_only_where_their_inputs_are_the_same(store, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    graph, nodes = Graph(), []
    for text in "ab":
        (tmp_path / text).write_text(text)
        nodes += [graph.add("repeat", stages.repeat(times), {"text": tmp_path / text}) for times in (1, 2)]

    with Scheduler(store, 1, 60) as run:
        run.run(nodes)

    assert [run.path(node / "text").read_text() for node in nodes] == ["a", "aa", "b", "bb"]
    assert ["read" in run.entries[node].log.read_text() for node in nodes] == [True, False, True, False]
