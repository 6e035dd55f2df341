"""The stages that run an artifact, compare it with the original model, and judge it."""

from ..config.device import Device
from ..config.sections import Gate, Latency, Limits
from ..data.stages import PICTURE_TOOLS
from ..engine.stage import Job, stage
from ..records.contract import Contract
from ..records.manifest import RuntimeOptions
from ..records.samples import Choice, Labelling
from .gate_names import require_of_task
from .parts import Part

MEASURED = "measurements.json predictions.bin kept.bin contract.json timing.json?"


@stage("model contract samples index outputs calibration?", MEASURED)
def measure(job: Job, runtime: str, options: RuntimeOptions, count: int) -> None:
    from . import measuring

    measuring.measure(job, runtime, options, count)


@stage("contract samples index", "*/samples.bin */index.json */compared.json")
def split(job: Job, count: int, shards: int) -> None:
    from . import sharding

    sharding.split(job, count, shards)


@stage("model contract samples index compared", "measurements.json predictions.bin kept.bin outputs.bin?")
def run_shard(job: Job, runtime: str, options: RuntimeOptions) -> None:
    from . import sharding

    sharding.run_shard(job, runtime, options)


@stage("contract index outputs shard/* calibration?", MEASURED)
def merge_shards(job: Job) -> None:
    from . import sharding

    sharding.merge(job)


@stage("contract samples index kept", "samples.bin index.json")
def feed_back(job: Job, choice: Choice) -> None:
    from . import streams

    streams.feed_back(job, choice)


@stage("contract index kept decoder?", "predictions.bin", tools=("pillow",))
def decode(job: Job, function: str) -> None:
    from . import own_functions

    own_functions.decode(job, function)


@stage(
    "index measurements contract reference predictions label/* kept/* metric/* calibration?",
    "scores.json draws.json",
    tools=("pycocotools", *PICTURE_TOOLS),
)
def score(job: Job, labelling: Labelling | None, part: Part | None, metrics: dict[str, str], by_class: bool) -> None:
    from . import scoring

    scoring.score(job, labelling, part, metrics, by_class)


@stage("model contract", "latency.json", at_caller=True)
def time_artifact(job: Job, runtime: str, options: RuntimeOptions, settings: Latency, host: str) -> None:
    """`host` is there for the key."""
    from . import timing

    timing.time_artifact(job, runtime, options, settings)


@stage("", "board.json", at_caller=True)
def find_board(job: Job, device: Device, runtime: str) -> None:
    from . import board

    board.describe(job, device, runtime)


@stage("model contract beside? board samples index outputs calibration?", MEASURED, tools=("pillow",), at_caller=True)
def measure_on_board(job: Job, device: Device, threads: int, count: int) -> None:
    from . import board

    board.measure(job, device, threads, count)


@stage("model contract beside? board", "latency.json", tools=("pillow",), at_caller=True)
def time_on_board(job: Job, device: Device, settings: Latency) -> None:
    from . import board

    board.time_artifact(job, device, settings)


@stage("contract", "checked")
def check_gate(job: Job, gate: Gate, own_metrics: list[str]) -> None:
    require_of_task(gate, own_metrics, Contract.read(job.inputs["contract"]))
    (job.out / "checked").touch()


@stage("contract set/* calibration? details? checks? latency?", "verdict.json")
def verify(job: Job, sets: list[str], limits: Limits, not_run: str | None) -> None:
    from . import judging

    judging.verify(job, sets, limits, not_run)
