"""The stages from a float TFLite file to an integer one."""

import shutil

from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...records.contract import Contract
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.quantization import Cutting, Granularity, IoType, Kernels, Observed, Plan, Quant
from ...records.survey import grouped

_OBSERVED = "model contract statistics/* weights? sensitivities? expected?"
_SEARCHED = f"{_OBSERVED} latency samples index plan?"
_ADAPTED = f"{_SEARCHED} adapted rest/*"


@stage("model contract", "model.tflite contract.json", tools=LITERT)
def equalize(job: Job) -> None:
    """Writes a float model that computes the same with weights whose channels are of even size."""
    from ..passes.sizes import fix_sizes
    from ..tflite import reader, writer
    from .transforms.weight_equalization import equalize_weights

    fix_sizes(graph := reader.read(job.inputs["model"]))
    equalize_weights(graph)
    (job.out / "model.tflite").write_bytes(writer.to_bytes(graph))
    Contract.read(job.inputs["contract"]).write(job.out)


@stage("model contract", "model.tflite contract.json latency.json", tools=LITERT)
def prepare(job: Job, kernels: Kernels) -> None:
    """Writes the float model in the form that suits these kernels. Where forms are equal, later stages are shared.

    It also notes the time that the float file takes, which an integer file has to beat.
    """
    from ..tflite import float_files, writer
    from . import costs, preparing

    graph = float_files.read_converted(job.inputs["model"])
    write_json(job.out / "latency.json", costs.float_latency(graph))
    (job.out / "model.tflite").write_bytes(writer.to_bytes(preparing.prepare(graph, kernels)))
    Contract.read(job.inputs["contract"]).write(job.out)


@stage("model contract samples index", "statistics.bin weights.bin", tools=LITERT)
def calibrate_first(job: Job, rounding_for: Granularity) -> None:
    """Observes the first samples, and rounds the weights on them."""
    from . import calibration, preparing, samples, weights

    graph = preparing.read_prepared(job.inputs["model"])
    first = samples.CalibrationSet(job, Contract.read(job.inputs["contract"])).first()
    statistics, rounded = calibration.observe_and_round(graph, first, rounding_for)
    statistics.save(job.out / "statistics.bin")
    weights.save_weights(rounded, job.out / "weights.bin")


@stage("model contract samples index", "statistics.bin sensitivities.bin? expected.npz?", tools=LITERT)
def survey(job: Job) -> None:
    """Observes the samples that a search uses. It measures sensitivities, and leaves rounding weights to `adapt`."""
    from .search import phases

    phases.survey_model(job)


@stage("model adapted? contract samples index", "statistics.bin", tools=LITERT)
def calibrate(job: Job, shard: int, shards: int, observed: Observed) -> None:
    """Observes one shard of the remaining samples, in the adapted float model if there is one."""
    from ..tflite import reader
    from . import calibration, preparing, samples

    rest = samples.CalibrationSet(job, Contract.read(job.inputs["contract"])).rest(shard, shards, observed)
    adapted = job.inputs.get("adapted")
    graph = reader.read(adapted) if adapted and adapted.exists() else preparing.read_prepared(job.inputs["model"])
    calibration.observe(graph, rest).save(job.out / "statistics.bin")


@stage("model contract", "statistics.bin", tools=LITERT)
def bound(job: Job) -> None:
    """Derives statistics from the scales of a model that is quantized already, without samples."""
    from . import given_scales, preparing

    given_scales.propagate_ranges(preparing.read_prepared(job.inputs["model"])).save(job.out / "statistics.bin")


@stage("plan", "plan.json", tools=LITERT)
def check_plan(job: Job, quant: Quant, kernels: Kernels) -> None:
    """Checks the user's plan, and writes it in one spelling, so that later stages follow only what it says."""
    from ...config.plans import read_plan
    from . import plans

    plans.check_steps((plan := read_plan(job.inputs["plan"])).steps, quant)
    job.warnings += plans.mismatches(plan, quant, kernels)
    write_json(job.out / "plan.json", Plan(plan.front, plan.tail, plan.steps))


def _plan(job: Job) -> Plan | None:
    return read_record(job.inputs["plan"], Plan) if "plan" in job.inputs else None


@stage(
    _SEARCHED,
    "adaptation.json model.tflite? statistics.bin? weights.bin? sensitivities.bin?",
    tools=LITERT,
)
def adapt(job: Job, quant: Quant, cutting: Cutting, may_widen: bool, is_bound_by_products: bool) -> None:
    """Runs the search's float phase. With `may_widen`, ops that would fail the file can stay in float unasked."""
    from .search import phases

    phases.adapt(job, quant, cutting, may_widen, is_bound_by_products, _plan(job))


@stage(_ADAPTED, TFLITE_FILES, tools=LITERT)
def int8(job: Job, quant: Quant, per_channel_dense: bool, stem: str) -> None:
    """Writes the INT8 file. The names of the front's and the tail's files begin with `stem`."""
    from . import artifacts

    artifacts.write_int8(job, quant, per_channel_dense, stem, _plan(job))


@stage("model contract", TFLITE_FILES, tools=LITERT)
def keep_integers(job: Job, io: IoType, per_channel_dense: bool) -> None:
    """Writes a model that is quantized already with its own integers, and with inputs and outputs of this type."""
    from . import kept_integers

    kept_integers.write(job, io, per_channel_dense)


@stage("artifact", TFLITE_FILES, tools=LITERT)
def speed_up(job: Job, granularity: Granularity, for_any_xnnpack: bool) -> None:
    """Rewrites an INT8 file with the ops that XNNPACK runs quickly."""
    from ..tflite import artifact, reader
    from . import quick_forms

    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    graph = reader.read(job.out / "model.tflite")
    if quick_forms.speed_up(graph, granularity == Granularity.channel, for_any_xnnpack):
        details = read_record(job.out / "details.json", Details)
        artifact.write_model(graph, Contract.read(job.out / "contract.json"), job.out, details)


@stage(_OBSERVED, TFLITE_FILES, tools=LITERT)
def int16x8(job: Job, granularity: Granularity, allow_float: bool) -> None:
    """Writes the file with 16-bit activations and 8-bit weights."""
    from . import artifacts

    artifacts.write_int16x8(job, granularity, allow_float)


@stage(f"{_ADAPTED} details", "layers.json", tools=LITERT)
def rank_layers(job: Job, quant: Quant, per_channel_dense: bool) -> None:
    """Ranks the INT8 model's layers by the accuracy that they cost."""
    from . import sensitivity

    sensitivity.rank_layers(job, quant, per_channel_dense)


@stage("model", "obstacles.json", tools=LITERT)
def find_unquantized(job: Job) -> None:
    """Lists the ops that have no integer kernel. That needs no samples."""
    from ..tflite.float_files import read_converted
    from . import given_scales, precisions, preparing

    given_scales.adopt_scales(graph := preparing.prepare(read_converted(job.inputs["model"])))
    places = [(op.name, op.result.name) for op in precisions.without_kernel(graph)]
    write_json(job.out / "obstacles.json", grouped(places))
