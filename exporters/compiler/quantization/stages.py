"""The stages from a float TFLite file to an integer one."""

from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TENSORFLOW, TFLITE_FILES
from ...records.contract import Contract
from ...records.quantization import Granularity, Quant


@stage("model contract", TFLITE_FILES, tools=LITERT)
def equalize(job: Job) -> None:
    """The float model, computing the same with channels of even size."""
    from ..tflite import finishing, flatbuffer
    from . import equalization

    equalization.equalize(graph := flatbuffer.Graph.read(job.inputs["model"]))
    finishing.write_model(graph, Contract.read(job.inputs["contract"]), job.out)


@stage("model contract samples", "statistics.bin", tools=LITERT)
def calibrate(job: Job, shard: int, shards: int) -> None:
    from . import calibration

    calibration.calibrate(job, shard, shards)


@stage("shard/*", "statistics.bin")
def merge_statistics(job: Job) -> None:
    from . import calibration

    calibration.merge(job)


@stage("model contract samples index", "weights.bin", tools=LITERT)
def round_weights(job: Job, granularity: Granularity) -> None:
    from . import weights

    weights.round_weights(job, granularity == Granularity.channel)


@stage("model contract statistics samples? index? weights?", TFLITE_FILES, "quantizer", (*TENSORFLOW, *LITERT))
def int8(job: Job, quant: Quant, per_channel_dense: bool) -> None:
    from . import quantizing

    quantizing.int8(job, quant, per_channel_dense)


@stage("model contract statistics weights?", TFLITE_FILES, "tensorflow", (*TENSORFLOW, *LITERT))
def int16x8(job: Job, granularity: Granularity, allow_float: bool) -> None:
    from . import quantizing

    quantizing.int16x8(job, granularity == Granularity.channel, allow_float)


@stage("model contract quantized statistics samples index", "layers.json", tools=LITERT)
def rank_layers(job: Job) -> None:
    from . import sensitivity

    sensitivity.rank_layers(job)


@stage("model", "obstacles.json", "quantizer", (*TENSORFLOW, *LITERT))
def find_unquantized(job: Job) -> None:
    from . import surveying

    surveying.find_unquantized(job)
