"""The stage that prepares samples."""

from ..engine.stage import Job, stage
from ..records.samples import Choice


@stage("contract sample/* function?", "samples.bin index.json", tools=("pillow",))
def prepare(job: Job, choice: Choice) -> None:
    from . import preparing

    preparing.prepare(job, choice)
