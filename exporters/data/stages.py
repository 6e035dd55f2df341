"""The stage that prepares samples."""

from edgebake.engine.stage import Job, stage
from edgebake.records.samples import Choice


@stage("contract sample/* function?", "samples.bin index.json", tools=("pillow",))
def prepare(job: Job, choice: Choice) -> None:
    from edgebake.data import preparing

    preparing.prepare(job, choice)
