"""Nothing that a bad or a full disk leaves behind is used, kept or published."""

import os

import pytest

from edgebake.engine import intactness
from edgebake.engine.graph import Graph
from edgebake.engine.locks import lock
from edgebake.records.errors import StageError
from edgebake.workflows.output.folder import OutputFolder
from tests.engine.stages import count_letters, swallow_failed_write, write_large
from tests.engine.support import posix_only


def damage_unnoticed(entry):
    entry.path("text").write_text("b" * 2**21)
    intactness.stamp(entry.folder, entry.record.files)


@pytest.mark.parametrize("is_goal", [True, False])
def test_a_damaged_entry_is_built_again_before_it_is_used(run, is_goal):
    large = (graph := Graph()).add("large", write_large(), {})
    damage_unnoticed(run(large).entries[large])
    goal = large if is_goal else graph.add("count", count_letters(), {"text": large / "text"})

    done = run(goal)

    assert not done.outcomes[large].cached
    assert done.path(goal / "text").read_text() == ("a" * 2**21 if is_goal else str(2**21))


def test_a_damaged_file_is_dropped_and_not_copied_over_an_output(run, store, tmp_path):
    entry = run(large := Graph().add("large", write_large(), {})).entries[large]
    (folder := OutputFolder(tmp_path / "out")).publish_beside("test", {"model": b"good"})
    damage_unnoticed(entry)

    with pytest.raises(StageError, match="is damaged"):
        folder.publish_beside("test", {"model": entry.path("text")})

    assert ((folder.path / "model").read_bytes(), store.get(entry.record.key)) == (b"good", None)


@pytest.mark.parametrize(
    ("how", "message"), [pytest.param("limit", "ulimit -f", marks=posix_only), ("warning", "The disk is full")]
)
def test_a_stage_that_goes_on_after_a_failed_write_is_not_cached(run, store, how, message):
    done = run(node := Graph().add("write", swallow_failed_write(how), {}))

    assert message in str(done.outcomes[node].error)
    assert store.usage() == []


@posix_only
def test_a_fork_that_outlives_a_build_holds_none_of_its_locks(tmp_path):
    (started, has_started), (finished, finish) = os.pipe(), os.pipe()
    with lock(tmp_path / "lock"):
        if not (child := os.fork()):
            os.write(has_started, b".")
            os.read(finished, 1)
            os._exit(0)
        os.read(started, 1)
        while_held = lock(tmp_path / "lock", wait=False)
    afterwards = lock(tmp_path / "lock", wait=False)
    os.write(finish, b".")
    os.waitpid(child, 0)

    assert (while_held, bool(afterwards)) == (None, True)
    afterwards.close()
