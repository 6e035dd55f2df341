"""The stage that prepares samples."""

from dataclasses import replace

from ..engine.stage import Job, Stage, stage
from ..records.contract import Contract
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


@stage("contract samples index sizes", "samples.bin index.json", tools=("pillow",))
def resize_as_chosen(job: Job, axes: dict[str, dict[str, str]], turn: int) -> None:
    """Makes the samples for one of the choices in `sizes`."""
    from . import other_sizes

    other_sizes.resize_as_chosen(job, axes, turn)


@stage("contract", "contract.json")
def check_axes(job: Job, axes: dict[str, dict[str, str]]) -> None:
    """Refuses a tflite.dynamic_axes that does not fit the model's inputs."""
    from . import other_sizes

    other_sizes.checked_axes(axes, contract := Contract.read(job.inputs["contract"]), "tflite.dynamic_axes")
    contract.write(job.out)
