"""Runs a compiler so that none of its processes outlives the call."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, TimeoutExpired

from ...records.errors import StageError
from ...records.processes import ProcessTree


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
    with tempfile.TemporaryFile() as output:
        try:
            tree = ProcessTree(argv, cwd=folder, env=environment, stdin=DEVNULL, stdout=output, stderr=output)
        except OSError as error:
            raise StageError(f"Cannot start {argv[0]}: {error.strerror}. Install it again.") from error
        try:
            status: int | None = tree.process.wait(deadline)
        except TimeoutExpired:
            status = None
        finally:
            tree.kill()
        output.seek(0)
        return Finished(status, output.read().decode(errors="replace").replace("\r\n", "\n"))
