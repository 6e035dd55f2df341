"""File locks, between real processes."""

import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from edgebake.engine import locks
from edgebake.engine.locks import lock
from tests.engine.support import posix_only

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
HOLDER = """
import pathlib, sys
from edgebake.engine.locks import lock
from tests.engine.support import posix_only
held = lock(pathlib.Path(sys.argv[1]), shared=sys.argv[2] == "True")
print(flush=True)
input()
"""


def can_lock(path, shared):
    if held := lock(path, shared=shared, wait=False):
        held.close()
    return bool(held)


@pytest.mark.parametrize("shared", [True, False])
def test_a_lock_keeps_others_waiting_until_its_holder_is_killed(tmp_path, shared):
    command = [sys.executable, "-c", HOLDER, path := tmp_path / "lock", str(shared)]
    with ThreadPoolExecutor() as threads, subprocess.Popen(command, **PIPES) as holder:
        holder.stdout.readline()
        assert (can_lock(path, shared=True), can_lock(path, shared=False)) == (shared, False)
        waiting = threads.submit(lock, path)
        assert wait([waiting], timeout=0.2).not_done

        holder.kill()

        with waiting.result(timeout=10):
            assert not can_lock(path, shared=True)
    assert can_lock(path, shared=False)


@posix_only
def test_a_file_system_without_locks_gives_an_os_error(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(locks._locker, "_locker", refuse)

    with pytest.raises(OSError, match="No locks available") as caught:
        lock(tmp_path / "lock")
    assert caught.value.errno == errno.ENOLCK
