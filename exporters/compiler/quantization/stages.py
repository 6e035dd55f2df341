"""The stages from a float TFLite file to an integer one."""

from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...records.contract import Contract
from ...records.quantization import Cutting, Granularity, Quant

_OBSERVED = "model contract statistics/* weights?"


@stage("model contract", TFLITE_FILES, tools=LITERT)
def equalize(job: Job) -> None:
    """The float model, computing the same with channels of even size."""
    from ..tflite import finishing, flatbuffer
    from . import weight_equalization

    weight_equalization.equalize(graph := flatbuffer.Graph.read(job.inputs["model"]))
    finishing.write_model(graph, Contract.read(job.inputs["contract"]), job.out)


@stage("model contract samples index", "statistics.bin", tools=LITERT)
def calibrate(job: Job, shard: int, shards: int) -> None:
    from . import calibration

    calibration.calibrate(job, shard, shards)


@stage("model contract", "statistics.bin", tools=LITERT)
def bound(job: Job) -> None:
    from . import bounding

    bounding.bound(job)


@stage("shard/*", "statistics.bin")
def merge_statistics(job: Job) -> None:
    from . import calibration

    calibration.merge(job)


@stage("model contract samples index", "statistics.bin weights.bin", tools=LITERT)
def calibrate_first(job: Job, rounding_for: Granularity | None) -> None:
    """Observes the samples that `calibrate` leaves out, which are those that weights are rounded on."""
    from . import calibration

    calibration.calibrate_first(job, rounding_for == Granularity.channel if rounding_for else None)


@stage(
    f"{_OBSERVED} samples index", "adaptation.json model.tflite? statistics.bin? weights.bin?", tools=(*LITERT, "scipy")
)
def adapt(job: Job, quant: Quant, cutting: Cutting, may_widen: bool) -> None:
    from . import adapting

    adapting.adapt(job, quant, cutting, may_widen)


@stage(f"{_OBSERVED} samples index adapted", TFLITE_FILES, tools=LITERT)
def int8(job: Job, quant: Quant, per_channel_dense: bool, stem: str) -> None:
    """The names of the front's and the tail's files begin with `stem`."""
    from . import quantizing

    quantizing.int8(job, quant, per_channel_dense, stem)


@stage(_OBSERVED, TFLITE_FILES, tools=LITERT)
def int16x8(job: Job, granularity: Granularity, allow_float: bool) -> None:
    from . import quantizing

    quantizing.int16x8(job, granularity, allow_float)


@stage(f"{_OBSERVED} samples index adapted details", "layers.json", tools=LITERT)
def rank_layers(job: Job, quant: Quant, per_channel_dense: bool) -> None:
    from . import sensitivity

    sensitivity.rank_layers(job, quant, per_channel_dense)


@stage("model", "obstacles.json", tools=LITERT)
def find_unquantized(job: Job) -> None:
    from . import surveying

    surveying.find_unquantized(job)
