"""Writes the finished INT8 and 16x8 files."""

import math

from msgspec.structs import replace

from ...config.plans import stated
from ...engine.stage import Job
from ...inference.runtimes.litert import prepare_with_plain_kernels
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.manifest import Details
from ...records.quantization import Granularity, IoType, PinningCost, Plan, Precision, Quant, RangeMethod
from ..ir.graph import Graph
from ..ir.summary import float_ops, integer_share
from ..passes.dense import dense_as_convolution
from ..tflite.artifact import write_model
from .integer_graph import quantize
from .interface import cut, set_input_type, set_output_type
from .kernels import has_kernel
from .model import CalibratedModel
from .pinning import pin_outputs
from .precisions import choose_precisions, lacking_kernels, require_kernels
from .search.objective import decibels
from .search.phases import finish
from .search.state import State
from .sensitivity import noise_by_module

# Releases before 2.8 get those wrong, and no version of the op says so. A 1x1 convolution is as fast.
_convolve_16_bit_dense_layers = dense_as_convolution.where(lambda op: op.x.dtype == "int16")


def write_int8(job: Job, settings: Quant, per_channel_dense: bool, stem: str, plan: Plan | None) -> None:
    """Runs the search's integer phase, and writes its best model with the recipe's inputs and outputs."""
    state, chosen = finish(job, settings, per_channel_dense, plan)
    chosen.plan = chosen.plan and replace(chosen.plan, settings=stated(settings))
    graph, contract, front, tail = state.graph, state.model.contract, state.front, state.tail
    details = Details(quantization=chosen, layers=noise_by_module(state.model, graph))
    if settings.pins_outputs:
        graph, chosen.pinning = _pinned(job, state)
    _convolve_16_bit_dense_layers(graph)
    if graph.open_shapes:  # the front and the tail stay inside the file, where they can read its shapes
        job.warnings += [f"The file's first or last ops compute in float, because {chosen.cut}."] * bool(chosen.cut)
        chosen.cut = None
    if (front or tail) and not graph.open_shapes:
        graph, contract = cut(graph, contract, set(front), set(tail), settings.io, job.out / "beside" / stem)
    else:
        set_input_type(graph, settings.io)
        set_output_type(graph, IoType.float32 if settings.float_tail else settings.io)
    ends = [*graph.inputs, *([] if settings.float_tail else graph.outputs)]
    if settings.io != IoType.float32 and any(value.dtype == "float32" for value in ends):
        job.warnings.append(
            f"Some of the file's inputs or outputs are float32, not {settings.io}, because the ops next to them "
            "compute with more than 8 bits."
        )
    found, asked = graph.inputs[0].quantization, settings.input_scale
    if asked and found and (front or not math.isclose(found.scale, asked, rel_tol=1e-5)):
        raise StageError(
            f"quant.input_scale cannot be applied, because the model's first ops need the input scale {found.scale:g}. "
            "Remove quant.input_scale."
        )
    del state  # the float weights take four times the room of the file that is written next
    _write(job, graph, contract, details)


def _pinned(job: Job, state: State) -> tuple[Graph, PinningCost | None]:
    """The state's graph with its outputs pinned, and what that costs. A warning says so too."""
    context, graph, cost = state.context, state.graph.copy(), None
    sentences = pin_outputs(graph, context.contract, context.settings, state.tail)
    if context.samples.has_any:
        cost = PinningCost(*(decibels(context.test.error(each)) for each in (graph, state.graph)))
        loss = cost.unpinned_sqnr_db - cost.sqnr_db
        sentences.append(
            f"That costs {f'{loss:.1f} dB' if loss > 0 else 'nothing'}: on calibration samples the outputs have an "
            f"SQNR of {cost.sqnr_db} dB, against {cost.unpinned_sqnr_db} dB with the calibrated scales."
        )
    job.warnings.append(" ".join(sentences))
    return graph, cost


def write_int16x8(job: Job, granularity: Granularity, allow_float: bool) -> None:
    """Writes a model with 16-bit activations, whose inputs and outputs are float."""
    model = CalibratedModel.read(job)
    precisions = choose_precisions(model.graph, [])
    job.warnings += require_kernels(model.graph, (), allow_float)
    integer = [op for op in model.graph.ops if precisions.get(op.result) == Precision.int8]
    precisions |= {op.result: Precision.int16 for op in integer}
    if narrow := [op for op in integer if not has_kernel(op, Precision.int16)]:
        precisions |= {op.result: Precision.float32 if allow_float else Precision.int8 for op in narrow}
        fate = (
            "stay in float"
            if allow_float
            else "are computed in 8 bits. Set quant.allow_float=true to keep them in float"
        )
        job.warnings.append(f"{lacking_kernels(narrow, '16-bit')} They {fate}.")
    settings = Quant(method=RangeMethod.minmax, granularity=granularity)
    _convolve_16_bit_dense_layers(graph := quantize(model.scheme(precisions, settings, holds_out=False)))
    _write(job, graph, model.contract, Details())


def _write(job: Job, graph: Graph, contract: Contract, details: Details) -> None:
    details.kept_in_float, details.integer_share = len(float_ops(graph)), integer_share(graph)
    write_model(graph, contract, job.out, details)
    prepare_with_plain_kernels(job.out / "model.tflite")
