"""The float TFLite model and its statistics, to integers."""

import math
from collections import Counter

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.manifest import Details
from ...records.quantization import Granularity, Quant, Quantization
from ..tflite.finishing import write_model
from ..tflite.flatbuffer import Graph
from ..tflite.naming import name_outputs_by_origin
from ..tflite.precision import float_ops, integer_share
from . import backend, rounding, statistics
from .given_grids import adopt_grids, is_quantized_already
from .io_types import set_input_type, set_output_type
from .ranges import choose_ranges, error_by_layer, extremes
from .refinement import SAMPLES, OutputError, refine
from .rules import kept_in_float
from .subset import few_samples


def warm_up() -> None:
    backend.load_int8_quantizer()


def int8(job: Job, settings: Quant, per_channel_dense: bool) -> None:
    per_channel, float_tail = settings.granularity == Granularity.channel, bool(settings.float_tail)
    graph, contract, observed = _read(job)
    in_float = kept_in_float(graph, settings.rules, float_tail)
    refines = settings.refine and not is_quantized_already(graph)
    error_of = OutputError(graph, contract, few_samples(job, contract, SAMPLES)) if refines else None
    if "weights" in job.inputs:
        rounding.apply_saved(graph, job.inputs["weights"], per_channel, per_channel_dense, in_float)
    ranges = choose_ranges(graph, contract, observed, settings)
    adopt_grids(graph, ranges)
    quantized = backend.to_int8(graph, ranges, per_channel, per_channel_dense, in_float)
    _require_integers(quantized, in_float, job, settings.allow_float)
    if error_of:
        quantized = Graph(refine(quantized.to_bytes(), error_of))
    layers = error_by_layer(graph, contract, observed, quantized)
    set_input_type(quantized, settings.io)
    set_output_type(quantized, "float32" if float_tail else settings.io)
    _check_interface(quantized, job, settings)
    chosen = Quantization(
        settings.method, settings.granularity, settings.rounding, bool(error_of), float_tail, settings.rules
    )
    details = Details(
        quantization=chosen,
        kept_in_float=len(float_ops(quantized)),
        integer_share=integer_share(quantized),
        layers=layers,
    )
    write_model(quantized, contract, job.out, details)


def int16x8(job: Job, per_channel: bool, allow_float: bool) -> None:
    """With 16 bits there is nothing to gain from clipping, and inputs and outputs are float."""
    graph, contract, observed = _read(job)
    if "weights" in job.inputs:
        rounding.apply_saved(graph, job.inputs["weights"], per_channel, False, set())
    quantized = backend.to_int16x8(graph, extremes(graph, observed), per_channel)
    _require_integers(quantized, set(), job, allow_float)
    write_model(
        quantized,
        contract,
        job.out,
        Details(kept_in_float=len(float_ops(quantized)), integer_share=integer_share(quantized)),
    )


def _read(job: Job) -> tuple[Graph, Contract, statistics.Statistics]:
    graph = Graph.read(job.inputs["model"])
    name_outputs_by_origin(graph)
    return graph, Contract.read(job.inputs["contract"]), statistics.load(job.inputs["statistics"])


def _require_integers(graph: Graph, in_float: set[str], job: Job, allow_float: bool) -> None:
    # The quantizer joins the names of an op's several outputs, and adds a digit where it needs a name twice.
    names = ((op, graph.name(op.outputs[0]).partition(";")[0]) for op in float_ops(graph))
    left = [op for op, name in names if name not in in_float and name[:-1] not in in_float]
    if not left:
        return
    counts = ", ".join(f"{count} {name}" for name, count in Counter(map(graph.op_name, left)).items())
    message = f"TFLite has no integer kernel for {counts}, first at {graph.name(left[0].outputs[0])}."
    if not allow_float:
        raise StageError(f"{message} Set quant.allow_float=true to keep those ops in float.")
    job.warnings.append(f"{message} They stay in float.")


def _check_interface(graph: Graph, job: Job, settings: Quant) -> None:
    first = graph.main.inputs[0]
    ends = [*graph.main.inputs, *([] if settings.float_tail else graph.main.outputs)]
    if settings.io != "float32" and any(graph.dtype(tensor) == "float32" for tensor in ends):
        job.warnings.append(f"Inputs and outputs next to an op that stays in float are float32, not {settings.io}.")
    scales, asked = graph.scales(first), settings.input_scale
    if asked and len(scales) and not math.isclose(scales[0], asked, rel_tol=1e-5):
        raise StageError(f"The model's first ops force the input scale {scales[0]:g}. Drop quant.input_scale.")
