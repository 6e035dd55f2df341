"""The stage that prepares samples."""

from ..engine.stage import Job, stage
from ..records.samples import Choice

PICTURE_TOOLS = ("pillow", "tifffile", "imagecodecs")


@stage("contract sample/* function? saved?", "samples.bin index.json labels.bin", tools=PICTURE_TOOLS)
def prepare(job: Job, choice: Choice) -> None:
    from . import preparing

    preparing.prepare(job, choice)


@stage("contract samples index", "samples.bin index.json", tools=("pillow",))
def resize(job: Job, axes: dict[str, dict[str, str]], sizes: dict[str, list[int]], turn: int) -> None:
    from . import other_sizes

    other_sizes.resize(job, axes, sizes, turn)
