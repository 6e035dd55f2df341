"""The stages that run a finished artifact on today's samples, and compare it with another."""

from msgspec import Struct

from ....data.stages import PICTURE_TOOLS
from ....engine.stage import Job, stage
from ....evaluation.parts import Part
from ....records.contract import Contract
from ....records.manifest import RuntimeOptions
from ....records.samples import Labelling


class Opening(Struct):
    """How an artifact is opened. The options are the recipe's, and never those of someone else's manifest."""

    format: str
    contract: Contract
    options: RuntimeOptions


class Translation(Struct):
    """What it takes to read the baseline's predictions in today's terms."""

    labels: list[str] | None
    outputs: list[str]  # the names of the baseline's results
    has_own_reference: bool  # `old_reference` is in the baseline's terms too


@stage("", "contract.json")
def write_contract(job: Job, contract: Contract) -> None:
    contract.write(job.out)


@stage("model file/* contract samples index", "predictions.bin kept.bin", at_caller=True)
def rerun(job: Job, opening: Opening, reading: Contract) -> None:
    from . import rerunning

    rerunning.rerun(job, opening, reading)


@stage("old/* new/*", "latency.json", at_caller=True)
def time_both(job: Job, old: Opening, new: Opening, host: str) -> None:
    """`host` is there for the key."""
    from . import rerunning

    rerunning.time_both(job, old, new)


@stage(
    "contract index old new old_reference? reference? measurements? calibration? label/* kept/* metric/*",
    "comparison.json",
    tools=("pycocotools", "scipy", *PICTURE_TOOLS),
)
def compare_samples(
    job: Job, labelling: Labelling | None, part: Part | None, metrics: dict[str, str], translation: Translation
) -> None:
    from . import differences

    differences.compare_samples(job, labelling, part, metrics, translation)
