"""Small stage functions, and the ways in which real ones go wrong."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from edgebake.engine.stage import stage


@stage("text", "text")
def join(job):
    (job.out / "text").write_text("".join(path.read_text() for path in job.inputs.values()))


@stage("text", "text")
def length(job):
    (job.out / "text").write_text(str(len(job.inputs["text"].read_text())))


@stage("", "text")
def misbehave(job, fault, note=None):
    print("before the fault")
    match fault:
        case "raise":
            (job.out / "evidence").mkdir()
            (job.out / "evidence/fault.txt").write_text("the node")
            raise ValueError("bad graph")
        case "exit":
            sys.exit(0)
        case "empty folder":
            (job.out / "text").mkdir()
            (job.out / "other").write_text("x")
        case "kill":
            (job.out / "text").write_text("half")
            if hasattr(os, "fork") and os.fork() == 0:  # holds the worker's pipes open
                time.sleep(600)
            os.kill(os.getpid(), getattr(signal, "SIGKILL", 9))
        case "hang":
            Path(note).write_text(str(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid))
            time.sleep(600)


@stage("", "text")
def note_times(job, index, meeting=None):
    """With a `meeting` folder, it waits until another stage has come there, however slowly that one's worker starts."""
    start = time.time()
    if meeting:
        Path(meeting, str(index)).touch()
        while len(list(Path(meeting).iterdir())) < 2 and time.time() < start + 45:
            time.sleep(0.02)
    time.sleep(0.3)
    (job.out / "text").write_text(f"{start} {time.time()}")


@stage("", "text")
def leave_mark(job, mark, seconds):
    Path(mark).touch()
    time.sleep(seconds)
    (job.out / "text").write_text("marked")


@stage("", "text")
def wait_for_mark(job, mark, fails):
    while not Path(mark).exists():
        time.sleep(0.02)
    time.sleep(0.1)  # so that the stage that left it can finish first
    if not fails:
        (job.out / "text").write_text("seen")


@stage("text", "text")
def edit_own_input(job):
    join.run(job)
    job.inputs["text"].write_text("edited meanwhile")


@stage("code? depends/*", "text")
def call_users_function(job, function):
    from edgebake.engine.user_code import UserCode

    with UserCode(job) as code:
        called = code.function(function, "code")
        with code.running("it"):
            (job.out / "text").write_text(str(called()))


@stage("model", "text")
def note_process(job, index):
    note_times.run(job, index)
    (job.out / "text").write_text(f"{(job.out / 'text').read_text()} {os.getpid()}")


@stage("", "text")
def write_large(job):
    (job.out / "text").write_text("a" * 2**21)


@stage("text", "text")
def count_letters(job):
    (job.out / "text").write_text(str(job.inputs["text"].read_text().count("a")))


@stage("", "text")
def swallow_failed_write(job, how):
    try:
        if how == "limit":
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
            (job.out / "text").write_bytes(bytes(20_000))
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    except OSError as error:
        job.warnings += [f"The rewrite was left out: {error}"] * (how == "warning")
    (job.out / "text").write_text("the fallback")


@stage("", "text")
def leave_a_trace(job, index):
    print("模型 ✅")
    (job.out / "text").write_text(os.environ.get("TRACE", "clean"))
    os.environ["TRACE"] = "left by an earlier stage"


@stage("text", "text")
def repeat(job, times):
    text = job.memo.once("text", lambda: print("read") or job.inputs["text"].read_text())
    (job.out / "text").write_text(text * times)
