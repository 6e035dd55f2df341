"""Runs and times an artifact on the user's board."""

from ..config.device import Device
from ..config.sections import Latency
from ..data.samples import example_inputs
from ..engine.stage import Job
from ..inference.board.runner import BoardRunner, find_board
from ..inference.runtimes.runner import encode_inputs
from ..records.board import Board
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import read_record, write_json
from ..records.verdict import RunTimes
from .measuring import record_measurements


def describe(job: Job, device: Device, runtime: str) -> None:
    write_json(job.out / "board.json", find_board(device.words, device.timeout, runtime == "edgetpu"))


def measure(job: Job, device: Device, threads: int, count: int) -> None:
    with _runner(job, device) as runner:
        record_measurements(lambda: runner.open(threads), runner.contract, job, count)


def time_artifact(job: Job, device: Device, settings: Latency) -> None:
    with _runner(job, device) as runner:
        inputs = encode_inputs(example_inputs(runner.contract), runner.contract)
        try:
            times = runner.open(settings.threads).time(inputs, settings.runs, settings.seconds)
        except NotRunnable:
            times = RunTimes(None, None)
    write_json(job.out / "latency.json", times)


def _runner(job: Job, device: Device) -> BoardRunner:
    board, contract = read_record(job.inputs["board"], Board), Contract.read(job.inputs["contract"])
    return BoardRunner(device.words, device.timeout, board, contract, job.inputs["model"], job.inputs.get("beside"))
