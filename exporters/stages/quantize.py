"""The float TFLite model and its statistics, to integers."""

from collections import Counter

from edgebake.contract import Contract
from edgebake.errors import StageError
from edgebake.job import Job
from edgebake.quantization import backend, statistics
from edgebake.quantization.activations import IDENTITY
from edgebake.quantization.io_types import set_input_type, set_output_type
from edgebake.quantization.methods import choose_range
from edgebake.quantization.observer import float_activations
from edgebake.quantization.ranges import choose_ranges
from edgebake.quantization.rules import kept_in_float
from edgebake.tflite.finishing import write_model
from edgebake.tflite.flatbuffer import Graph
from edgebake.tflite.precision import float_ops


def int8(job: Job) -> None:
    settings = job.params
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    ranges = choose_ranges(graph, contract, statistics.load(job.inputs["statistics"]), settings)
    in_float = kept_in_float(graph, settings["rules"], settings["float_tail"])
    quantized = backend.to_int8(
        graph, ranges, settings["granularity"] == "channel", settings["per_channel_dense"], in_float
    )
    _require_integers(quantized, in_float, job)
    set_input_type(quantized, settings["io"])
    set_output_type(quantized, "float32" if settings["float_tail"] else settings["io"])
    write_model(quantized, contract, job.out)


def int16x8(job: Job) -> None:
    """With 16 bits there is nothing to gain from clipping, and inputs and outputs are float."""
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    observed = statistics.load(job.inputs["statistics"])
    ranges = {t: choose_range(observed[graph.name(t)], IDENTITY, "minmax", 100) for t in float_activations(graph)}
    quantized = backend.to_int16x8(graph, ranges, job.params["granularity"] == "channel")
    _require_integers(quantized, set(), job)
    write_model(quantized, contract, job.out)


def _require_integers(graph: Graph, in_float: set[str], job: Job) -> None:
    left = [op for op in float_ops(graph) if graph.name(op.outputs[0]) not in in_float]
    if not left:
        return
    counts = ", ".join(f"{count} {name}" for name, count in Counter(map(graph.op_name, left)).items())
    message = f"TFLite has no integer kernel for {counts}, first at {graph.name(left[0].outputs[0])}."
    if not job.params["allow_float"]:
        raise StageError(f"{message} Set quant.allow_float=true to keep those ops in float.")
    job.warnings.append(f"{message} They stay in float.")
