"""The stages that write integer files."""

import math

from ...engine.stage import Job
from ...inference.runtimes.litert import prepare_with_plain_kernels
from ...records.errors import StageError
from ...records.manifest import Details
from ...records.quantization import Granularity, IoType, Precision, Quant, RangeMethod
from ..tflite.equivalents import dense_as_convolution
from ..tflite.finishing import write_model
from ..tflite.flatbuffer import Graph
from ..tflite.precision import float_ops, integer_share
from ..tflite.rewriting import apply
from .cutting import cut
from .io_types import set_input_type, set_output_type
from .kernels import has_kernel
from .polishing import Polisher
from .ranges import error_by_layer
from .rules import choose_precisions, lacking_kernels, real_ops, require_kernels
from .subject import Subject
from .subset import Calibration
from .writer import write


def int8(job: Job, settings: Quant, per_channel_dense: bool, stem: str) -> None:
    subject, adaptation = Subject.adapted(job)
    polisher = Polisher(
        subject, adaptation, Calibration(job, subject.contract), settings, per_channel_dense, job.warnings
    )
    graph, contract = polisher.polished(), subject.contract
    layers = error_by_layer(subject.observed_graph, contract, subject.observed.whole, graph)
    _convolve_16_bit_dense_layers(graph)
    if adaptation.front or adaptation.tail:
        front, tail = set(adaptation.front), set(adaptation.tail)
        graph, contract = cut(graph, contract, front, tail, settings.io, job.out / "beside" / stem)
    else:
        set_input_type(graph, settings.io)
        set_output_type(graph, IoType.float32 if settings.float_tail else settings.io)
    _check_interface(graph, job, settings, bool(adaptation.front))
    details = Details(
        quantization=polisher.chosen,
        kept_in_float=len(float_ops(graph)),
        integer_share=integer_share(graph),
        layers=layers,
    )
    write_model(graph, contract, job.out, details)
    prepare_with_plain_kernels(job.out / "model.tflite")


def int16x8(job: Job, granularity: Granularity, allow_float: bool) -> None:
    """Its inputs and outputs are float."""
    subject = Subject.read(job)
    graph, precisions = subject.graph, choose_precisions(subject.graph, [], ())
    job.warnings += require_kernels(graph, (), allow_float)
    integer = [op for op in real_ops(graph) if precisions[op.outputs[0]] == Precision.int8]
    precisions |= {op.outputs[0]: Precision.int16 for op in integer}
    if narrow := [op for op in integer if not has_kernel(graph, op, Precision.int16)]:
        precisions |= {op.outputs[0]: Precision.float32 if allow_float else Precision.int8 for op in narrow}
        remedy = (
            "They stay in float." if allow_float else "They get 8 bits; quant.allow_float=true keeps them in float."
        )
        job.warnings.append(f"{lacking_kernels(graph, narrow, '16-bit')} {remedy}")
    settings = Quant(method=RangeMethod.minmax, granularity=granularity)
    graph = write(subject.design(precisions, settings, holds_aside=False))
    _convolve_16_bit_dense_layers(graph)
    details = Details(kept_in_float=len(float_ops(graph)), integer_share=integer_share(graph))
    write_model(graph, subject.contract, job.out, details)
    prepare_with_plain_kernels(job.out / "model.tflite")


def _convolve_16_bit_dense_layers(graph: Graph) -> None:
    """Releases before 2.8 get those wrong, and no version of the op says so. A 1x1 convolution is as fast."""
    apply(graph, ["FULLY_CONNECTED"], dense_as_convolution, only=lambda _, op: graph.dtype(op.inputs[0]) == "int16")


def _check_interface(graph: Graph, job: Job, settings: Quant, has_front: bool) -> None:
    ends = [*graph.main.inputs, *([] if settings.float_tail else graph.main.outputs)]
    if settings.io != IoType.float32 and "float32" in map(graph.dtype, ends):
        job.warnings.append(f"Inputs and outputs next to an op with more than 8 bits are float32, not {settings.io}.")
    scales, asked = graph.scales(graph.main.inputs[0]), settings.input_scale
    if asked and len(scales) and (has_front or not math.isclose(scales[0], asked, rel_tol=1e-5)):
        raise StageError(f"The model's first ops force the input scale {scales[0]:g}. Drop quant.input_scale.")
