"""Runs a model in rknn-toolkit2's simulator, in the toolkit's own Python.

The simulator cannot load a .rknn file, and runs only what its own process has compiled. So the QDQ file is compiled
again, with the same settings.
"""

import contextlib
import os
import select
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...engine.stage import Job
from ...evaluation.measuring import record_measurements
from ...inference.runtimes.runner import Runner, file_name
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_json
from ...records.verdict import SIMULATOR
from . import driver, log
from .compiler import DEADLINE_SECONDS, workspace
from .locate import DISTRIBUTION, Toolkit

_LOG = "toolkit.log"


def measure(job: Job, toolkit: Toolkit, count: int) -> None:
    artifact, contract = job.inputs["artifact"], Contract.read(job.inputs["contract"])
    source, config = job.inputs["twin"] / "model.onnx", read_json(artifact / "config.json")
    with simulator(toolkit, source, config, contract) as runner:
        record_measurements(lambda: runner, contract, job, count)


class SimulatorRunner(Runner):
    def __init__(
        self, contract: Contract, toolkit: Toolkit, process: subprocess.Popen, answers: int, folder: Path
    ) -> None:
        super().__init__(contract)
        self._toolkit, self._process, self._answers, self._folder = toolkit, process, answers, folder
        self._wait()

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        np.savez(self._folder / driver.INPUTS, *inputs)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # `_wait` says why it has ended
            self._process.stdin.write(b"\n")
        self._wait()
        with np.load(self._folder / driver.OUTPUTS) as stored:
            pairs = zip(self.contract.outputs, stored.values(), strict=True)
            return {file_name(tensor): array.astype(tensor.dtype).reshape(tensor.shape) for tensor, array in pairs}

    def describe(self) -> dict[str, str]:
        return {"name": DISTRIBUTION, "version": self._toolkit.version, SIMULATOR: "Rockchip's simulator"}

    def _wait(self) -> None:
        if not select.select([self._answers], [], [], DEADLINE_SECONDS)[0]:
            raise StageError(f"Rockchip's simulator gave no answer in {DEADLINE_SECONDS} s. Try a smaller input.size.")
        if not os.read(self._answers, 1):
            said = log.errors((self._folder / _LOG).read_text("utf-8", "replace"))
            raise StageError(f"Rockchip's simulator ended with {self._process.wait()}. It said:\n{said}")


@contextlib.contextmanager
def simulator(toolkit: Toolkit, source: Path, config: dict[str, Any], contract: Contract) -> Iterator[SimulatorRunner]:
    """Compiles an ONNX file, and gives a runner of the result. The toolkit's process ends with the context."""
    with contextlib.ExitStack() as stack:
        folder, variables = stack.enter_context(workspace(source, config))
        answers, its_end = os.pipe()
        stack.callback(os.close, answers)
        with (folder / _LOG).open("wb") as printed, os.fdopen(its_end, "wb"):
            process = subprocess.Popen(
                [toolkit.python, "driver.py", str(its_end)],
                bufsize=0,
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=printed,
                pass_fds=[its_end],
            )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield SimulatorRunner(contract, toolkit, process, answers, folder)
