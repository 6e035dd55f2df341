"""The command in processes of its own, and what may befall them."""

import json
import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest

from edgebake.records.manifest import read_artifact
from tests.engine.conftest import ROOT
from tests.engine.support import contents, is_running, start, wait_for, write_onnx

# A rewrite that holds the build at a known point for as long as the file `hold` exists.
PAUSE = """
import os, subprocess, time

def rewrite(graph):
    children = [subprocess.Popen(["sleep", "600"]) for _ in range({children})]
    open("paused", "w").close()
    while os.path.exists("hold"):
        time.sleep(0.02)
    for child in children:
        child.kill()
"""


@pytest.fixture
def job(tmp_path, pictures):
    return [*write_onnx(tmp_path / "net.onnx"), f"eval.path={pictures}", "eval.count=8", "out=out"]


@pytest.fixture
def children():
    return 1


@pytest.fixture
def paused(job, tmp_path, children):
    """A build in the middle of a stage, and the words that started it."""
    (tmp_path / "pause.py").write_text(PAUSE.format(children=children))
    (tmp_path / "hold").touch()
    words = ["build", *job, "onnx.rewrites=[pause.py:rewrite]", "cache=cache", "--json"]
    with start(tmp_path, *words) as process:
        try:
            wait_for((tmp_path / "paused").exists)
            yield process, words
        finally:
            process.kill()


def test_exit_statuses_and_json(cli, job, tmp_path):
    (tmp_path / "quit.py").write_text("import os\n\ndef rewrite(graph):\n    os._exit(0)\n")
    for extra, code, status in [
        ("workers=2", 0, "passed"),
        ("onnx.rewrites=[quit.py:rewrite]", 1, "error"),
        ("+typo=1", 2, "invalid"),
        ("target.onnx.min_sqnr_db=999", 3, "failed"),
    ]:
        done = cli("build", *job, extra, "--json")
        printed = json.loads(done.stdout)
        assert (done.returncode, printed["status"]) == (code, status)
        assert all({"name", "cached", "seconds"} <= set(stage) for stage in printed["stages"])
        assert ("error: " in done.stderr) == bool(code)
        assert "Traceback" not in done.stderr
        assert "\x1b" not in done.stderr


def test_a_terminal_shows_live_progress_and_a_table(job, tmp_path):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"TERM": "xterm"}
    command, shown = [sys.executable, "-m", "edgebake", "build", *job, "verify.count=3"], b""
    with subprocess.Popen(command, cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        try:
            while chunk := os.read(ours, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
    os.close(ours)

    assert process.returncode == 0
    assert b"\x1b[2K" in shown  # a line is redrawn
    assert all(word in shown for word in (b" stages", b"verdict", b"passed"))


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 130)])
def test_a_stopped_build_leaves_no_process_and_the_next_one_resumes(paused, cli, tmp_path, sign, status):
    process, words = paused
    family = psutil.Process(process.pid).children(recursive=True)
    assert "sleep" in [member.name() for member in family]

    process.send_signal(sign)

    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == status
    assert wait_for(lambda: not any(is_running(member.pid) for member in family), 10)
    assert not (tmp_path / "out/manifest.json").exists()
    (tmp_path / "hold").unlink()
    resumed = json.loads(cli(*words).stdout)
    assert resumed["status"] == "passed"
    assert [stage["cached"] for stage in resumed["stages"] if stage["name"] in ("source", "onnx")] == [True, False]
    assert not list(tmp_path.glob("cache/*/work/*"))


@pytest.mark.parametrize("children", [0])  # a stage that starts a program is not cached
def test_builds_share_a_store_and_an_output_folder_while_a_prune_waits(paused, cli, tmp_path):
    first, words = paused
    with start(tmp_path, *words) as second, start(tmp_path, "cache", "prune", "--all", "cache=cache") as prune:
        try:
            assert any("waiting onnx" in line for line in second.stderr)
            assert "Waiting" in prune.stderr.readline()
        finally:
            (tmp_path / "hold").unlink()
        results = [json.loads(process.communicate(timeout=120)[0]) for process in (first, second)]
        prune.communicate(timeout=120)  # or its pipes would close before it has printed

    assert [result["status"] for result in results] == ["passed", "passed"]
    executed = [stage["name"] for result in results for stage in result["stages"] if not stage["cached"]]
    assert sorted(executed) == sorted(stage["name"] for stage in results[0]["stages"])
    assert read_artifact(tmp_path / "out", "onnx").verification.status == "passed"
    assert prune.returncode == 0
    assert json.loads(cli("cache", "info", "cache=cache", "--json").stdout)["entries"] == 0


def test_pruning_by_age_and_size_drops_the_least_recently_used(build, cli, job, tmp_path):
    def prune(*limits):
        return json.loads(cli("cache", "prune", "cache=cache", "--json", *limits).stdout)

    build(*job, f"out={tmp_path / 'out'}", f"cache={tmp_path / 'cache'}")
    oldest, older, *rest = sorted(tmp_path.glob("cache/*/objects/*"))
    os.utime(oldest, (0, 0))
    os.utime(older, (older.stat().st_mtime - 3600,) * 2)

    left = prune("--older-than", "1d")
    assert (left["removed"], oldest.exists()) == (1, False)
    assert (prune("--max-size", str(left["size"] - 1))["entries"], older.exists()) == (len(rest), False)
    assert cli("cache", "prune", "--max-size", "much").returncode == 2


@pytest.fixture
def on_small_disk(tmp_path):
    """Runs a shell script in a mount namespace of its own, where `disk` holds 300 kB and "$@" is edgebake."""
    (tmp_path / "disk").mkdir()

    def run(script, *words):
        script = f"mount -t tmpfs -o size=300k none disk || exit 99\n{script}"
        command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "edgebake", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    try:
        run("true").check_returncode()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system does not let a test mount a small disk")
    return run


def test_a_full_store_fails_clearly_and_recovers(on_small_disk, job):
    script = 'head -c 280000 /dev/zero > disk/filler; "$@"; echo full=$?; rm disk/filler; "$@"; echo freed=$?'

    done = on_small_disk(script, "build", *job, "verify.count=8", "cache=disk/cache")

    assert "full=1" in done.stdout
    assert "freed=0" in done.stdout
    assert "edgebake cache prune" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_full_or_read_only_output_folder_keeps_its_build(on_small_disk, job, tmp_path):
    write_onnx(tmp_path / "large.onnx", width=4000)
    script = """
        "$@"; cp -r disk/out before
        "$@" model.path=large.onnx; echo full=$?
        mount -o remount,ro,bind disk; "$@"; echo read_only=$?
        cp -r disk/out after
    """

    done = on_small_disk(script, "build", *job, "out=disk/out")

    assert "full=1" in done.stdout
    assert "read_only=2" in done.stdout
    assert "Make room or choose another out=DIR" in done.stderr
    assert "not a writable folder" in done.stderr
    assert "model.onnx" in contents(tmp_path / "before")
    assert contents(tmp_path / "after") == contents(tmp_path / "before")


@pytest.mark.skipif(sys.platform != "linux", reason="the fault tool finds orphans in a way that only Linux has")
def test_builds_killed_at_random_moments_leave_nothing_wrong():
    done = subprocess.run([sys.executable, ROOT / "tools/faults.py", "--kills", "4"], capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.startswith("4 kills")
    for fault in ("SIGKILL", "SIGKILL while landing", "SIGKILL of a worker", "Ctrl-C"):  # they take turns
        assert f"'{fault}': 1" in done.stdout
