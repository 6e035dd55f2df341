"""The stage that prepares samples."""

from dataclasses import replace

from ..engine.stage import Job, Stage, stage
from ..records.samples import Choice, SampleKind

PICTURE_TOOLS = ("pillow", "tifffile", "imagecodecs")
_TOOLS_BY_KIND = {SampleKind.text: ("tokenizers",), SampleKind.audio: ("soundfile", "soxr")}


@stage("contract sample/* function? saved? tokenizer?", "samples.bin index.json labels.bin", tools=PICTURE_TOOLS)
def prepare(job: Job, choice: Choice) -> None:
    from . import preparing

    preparing.prepare(job, choice)


def prepare_with_tools(choice: Choice) -> Stage:
    """Returns `prepare`, with the tools and the worker that this kind of samples needs."""
    chosen = prepare(choice)
    if choice.dataset:
        return replace(chosen, worker="isolated", tools=(*chosen.tools, "torch", "hydra-core"))
    return replace(chosen, tools=(*chosen.tools, *_TOOLS_BY_KIND.get(choice.kind, ())))


@stage("contract samples index", "samples.bin index.json", tools=("pillow",))
def resize(job: Job, axes: dict[str, dict[str, str]], sizes: dict[str, list[int]], turn: int) -> None:
    from . import other_sizes

    other_sizes.resize(job, axes, sizes, turn)
