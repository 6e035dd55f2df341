"""Starts a program so that neither it nor its children outlive us, however we end."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, Self

if sys.platform == "win32":
    import ctypes
    import time

    import win32api
    import win32con
    import win32job

    _SUSPENDED = 4

    def _start(words: Sequence[str], is_detached: bool, options: Any) -> tuple["subprocess.Popen[bytes]", Any]:
        """Windows ends the processes of this job when our handle of it closes."""
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | (subprocess.CREATE_NO_WINDOW if is_detached else 0)
        # It joins the job before it runs, since the python.exe of a virtual environment starts a child at once.
        process = subprocess.Popen(words, creationflags=flags | _SUSPENDED, **options)
        handle = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, process.pid)
        win32job.AssignProcessToJobObject(job, handle)
        ctypes.WinDLL("ntdll").NtResumeProcess(ctypes.c_void_p(int(handle)))
        return process, job

    def _kill(process: "subprocess.Popen[bytes]", job: Any) -> None:
        """Waits for them to go, since a folder cannot be moved or removed while they have files open in it."""
        win32job.TerminateJobObject(job, 1)
        for _ in range(500):
            usage = win32job.QueryInformationJobObject(job, win32job.JobObjectBasicAccountingInformation)
            if not usage["ActiveProcesses"]:
                break
            time.sleep(0.01)

else:
    # Kills the group that it is given once our end of its input closes. 0 is its own group.
    _GUARD = ("/bin/sh", "-c", 'read line; kill -s KILL -- "$0"')
    _GUARD_STREAMS: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def _start(words: Sequence[str], is_detached: bool, options: Any) -> tuple["subprocess.Popen[bytes]", Any]:
        if is_detached:
            process = subprocess.Popen(words, start_new_session=True, **options)
            return process, subprocess.Popen([*_GUARD, f"-{process.pid}"], start_new_session=True, **_GUARD_STREAMS)
        guard = subprocess.Popen([*_GUARD, "0"], process_group=0, **_GUARD_STREAMS)
        try:
            return subprocess.Popen(words, process_group=guard.pid, **options), guard
        except OSError:
            guard.communicate()
            raise

    def _kill(process: "subprocess.Popen[bytes]", guard: Any) -> None:
        """Does not leave it to the guard, whose input a fork of this process may hold open."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(guard.pid if guard.args[-1] == "0" else process.pid, signal.SIGKILL)
        guard.kill()
        guard.communicate()


class ProcessTree:
    """A program and all that it starts. Ctrl-C does not reach them, so that their owner decides what happens."""

    def __init__(self, words: Sequence[str], *, is_detached: bool = False, **options: Any) -> None:
        """Takes the options of Popen. A detached program has no terminal on which to ask for a password."""
        self.process, self._guard = _start(words, is_detached, options)

    def kill(self) -> None:
        """Ends them all. The exit status of a program that had already ended stays as it was."""
        if guard := self._guard:
            self._guard = None
            _kill(self.process, guard)
            self.process.kill()  # in case it has left its group
            self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def signal_name(status: int | None) -> str | None:
    """Returns what killed a process with this exit status: a signal, or on Windows an exception. None if it exited."""
    if status is not None and status >= 0x80000000:
        return f"the Windows exception 0x{status:X}"
    return {-member.value: member.name for member in signal.Signals}.get(status or 0)
