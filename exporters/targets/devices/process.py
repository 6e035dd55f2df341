"""Runs a compiler so that none of its processes outlives the call."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...records.errors import StageError

# Leads the group, and ends it when its input closes: that happens even if this process is killed outright.
_GUARD = ("/bin/sh", "-c", "read line; kill -KILL 0")


@dataclass(frozen=True)
class Finished:
    status: int | None  # None: stopped at the deadline
    output: str  # stdout and stderr, interleaved

    def tail(self, lines: int = 12) -> str:
        return "\n".join(self.output.strip().splitlines()[-lines:]) or "(it printed nothing)"


def run_group(
    argv: Sequence[str], folder: Path, deadline: float, environment: Mapping[str, str] | None = None
) -> Finished:
    # A file, not a pipe: a forked child would hold a pipe open after its parent exits.
    with tempfile.TemporaryFile() as output, subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard:
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=guard.pid,
            )
        except OSError as error:
            raise StageError(f"Cannot start {argv[0]}: {error.strerror}. Install it again.") from error
        try:
            status: int | None = process.wait(deadline)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(guard.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return Finished(status, output.read().decode(errors="replace"))
