import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edgebake.engine.forecast import forecast
from edgebake.engine.graph import Graph
from tests.engine import stages
from tests.engine.support import IS_WINDOWS, is_running, wait_for


@pytest.fixture
def text(tmp_path):
    (tmp_path / "input.txt").write_text("abc")
    return tmp_path / "input.txt"


def test_a_stage_whose_inputs_come_out_the_same_is_not_run_again(run, text):
    graph = Graph()
    counted = graph.add("count", stages.length, {"text": text})
    last = graph.add("last", stages.join, {"text": counted / "text"})
    run(last)
    text.write_text("xyz")

    again = run(last)

    assert (again.outcomes[counted].cached, again.outcomes[last].cached) == (False, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise", "ValueError: bad graph"),
        ("exit", "exited with status 0"),
        ("nothing", "did not write text"),
        ("empty folder", "did not write text"),
        ("kill", "exited with status 9" if IS_WINDOWS else "killed by SIGKILL"),
    ],
)
def test_a_fault_fails_its_stage_skips_only_dependents_and_is_not_cached(run, store, text, fault, message):
    graph = Graph()
    broken = graph.add("broken", stages.misbehave(fault), {})
    dependent = graph.add("dependent", stages.join, {"text": broken / "text"})
    other = graph.add("other", stages.join, {"text": text})

    outcomes = run(dependent, other).outcomes

    assert [outcomes[node].status for node in (broken, dependent, other)] == ["failed", "skipped", "done"]
    assert message in str(outcomes[broken].error)
    assert "before the fault" in outcomes[broken].log
    assert outcomes[broken].evidence == ({"fault.txt": b"the node"} if fault == "raise" else {})
    assert [usage.stage for usage in store.usage()] == ["other"]
    assert not list(store.cache.glob("*/work/*"))


@pytest.mark.parametrize(("seconds", "fails"), [(0, False), (0, True), (600, True)])
def test_a_stage_runs_beside_its_check_and_counts_only_once_that_has_passed(run, store, tmp_path, seconds, fails):
    graph, mark = Graph(), str(tmp_path / "mark")
    check = graph.add("check", stages.wait_for_mark(mark, fails), {})
    early = graph.add("early", stages.leave_mark(mark, seconds), {}, after=[check])
    last = graph.add("last", stages.join, {"text": early / "text"})

    outcomes = run(last).outcomes

    assert list(outcomes) == [check, early, last]
    assert [o.status for o in outcomes.values()] == (["failed", "skipped", "skipped"] if fails else ["done"] * 3)
    assert "stage_timeout" not in str(outcomes[check].error)
    assert not list(store.cache.glob("*/work/*"))


def test_workers_that_hold_onnx_end_before_the_work_on_many_samples(run, text, monkeypatch):
    monkeypatch.setattr("edgebake.engine.foresight._MANY_SAMPLE_BYTES", 3)
    graph, with_onnx = Graph(), replace(stages.note_process(0), reads=(), tools=("onnx",))
    converted = graph.add("convert", with_onnx, {})
    last = graph.add("last", replace(stages.note_process(1), reads=("samples",)), {"samples": converted / "text"})

    done = run(last)

    assert len({done.path(node / "text").read_text().split()[2] for node in (converted, last)}) == 2


def test_a_hung_stage_is_stopped_with_its_children(run, tmp_path, monkeypatch):
    (pid := tmp_path / "pid").touch()
    hung = Graph().add("hung", stages.misbehave("hang", str(pid)), {})
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 60 * bool(pid.read_text()))  # it jumps once it hangs
    monkeypatch.setattr("edgebake.engine.scheduler.time", clock)

    assert "stage_timeout" in str(run(hung, timeout=60).outcomes[hung].error)
    assert wait_for(lambda: not is_running(int(pid.read_text())))


def test_stages_overlap_unless_one_has_to_run_alone(run, tmp_path):
    graph = Graph()
    (meeting := tmp_path / "meeting").mkdir()
    lone = {index: replace(stages.note_times(index), alone=True) for index in (2, 3)}
    nodes = [graph.add("n", lone.get(index) or stages.note_times(index, str(meeting)), {}) for index in range(6)]

    done = run(*nodes)

    spans = [[float(time) for time in done.path(node / "text").read_text().split()] for node in nodes]
    crowded = {i for i, a in enumerate(spans) for j, b in enumerate(spans) if i != j and a[0] < b[1] and b[0] < a[1]}
    assert crowded
    assert not crowded & {2, 3}


def replace_with_file(folder):
    shutil.rmtree(folder)
    folder.write_text("a file")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "files/text").write_text("abd"),
        lambda folder: (folder / "files/text").unlink(),
        lambda folder: (folder / "files/stray").write_text(""),
        lambda folder: (folder / "record.json").write_text("[]"),
        lambda folder: (folder / "record.json").write_bytes((folder / "record.json").read_bytes()[:40]),
        replace_with_file,
    ],
)
def test_a_damaged_entry_is_built_again(run, store, text, damage):
    node = Graph().add("copy", stages.join, {"text": text})
    damage(run(node).entries[node].folder)
    assert not forecast([node], store)[0].cached

    repaired = run(node)

    assert not repaired.outcomes[node].cached
    assert repaired.path(node / "text").read_text() == "abc"
    assert run(node).outcomes[node].cached


def test_an_input_edited_during_its_stage_caches_nothing(run, store, text):
    node = Graph().add("copy", stages.edit_own_input, {"text": text})

    assert "changed during the build" in str(run(node).outcomes[node].error)
    assert store.usage() == []


def test_stages_on_a_large_model_run_one_at_a_time_in_workers_that_end(run, text, monkeypatch):
    monkeypatch.setattr("edgebake.engine.scheduler._LARGE_BYTES", 3)
    graph = Graph()
    model = graph.add("model", stages.join, {"text": text}) / "text"
    nodes = [graph.add(f"n{index}", stages.note_process(index), {"model": model}) for index in range(2)]

    done = run(*nodes)

    first, second = sorted(list(map(float, done.path(node / "text").read_text().split())) for node in nodes)
    assert first[1] <= second[0]
    assert first[2] != second[2]
