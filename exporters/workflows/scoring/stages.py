"""The stages that read another tool's file, and find out how it corresponds to the original."""

from msgspec import Struct

from ...config.sections import ScoredFile
from ...engine.stage import Job, stage
from ...inference.formats import LITERT
from ...records.contract import Tensor
from ...records.manifest import Details


class Port(Struct):
    """An input or an output of the file."""

    tensor: Tensor  # a size of -1 is open
    names: list[str]  # all that the file calls it, the one for people first


class ForeignFile(Struct):
    """What a file says about itself."""

    format: str
    target: str  # the one whose limits fit its number types
    precision: str  # the same in words
    inputs: list[Port]
    outputs: list[Port]
    details: Details


@stage("path", "model.bin file.json", tools=LITERT)
def read_tflite(job: Job) -> None:
    from . import reading

    reading.read_tflite(job)


@stage("path", "model.bin file.json", tools=("onnx",))
def read_onnx(job: Job) -> None:
    from . import reading

    reading.read_onnx(job)


@stage(
    "model file contract samples index outputs manifest? beside/*",
    "model.tflite? model.onnx? contract.json details.json checks.json beside?",
)
def match_file(job: Job, stated: ScoredFile) -> None:
    from . import matching

    matching.match_file(job, stated)
