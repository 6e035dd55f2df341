"""Plans the stages that quantize a model."""

from dataclasses import replace
from pathlib import Path

from ..compiler.quantization import stages
from ..config.sections import Executor
from ..engine.graph import Node, Output
from ..engine.stage import Stage
from ..records.errors import InputError
from ..records.quantization import Cutting, Granularity, Kernels, Observed, Quant, RangeMethod, WeightRounding
from .consumer import find_consumer
from .pipeline import Pipeline
from .runtimes import takes_per_channel_dense


def float_model(pipeline: Pipeline, kernels: Kernels) -> Output:
    """The one that is observed and quantized."""
    model, quant = pipeline.graph / "model.tflite", pipeline.recipe.quant
    if quant.granularity == Granularity.tensor if quant.equalize is None else quant.equalize:
        model = pipeline.from_model("equalize", stages.equalize, model) / "model.tflite"
    return pipeline.from_model(_named("prepare", kernels), stages.prepare(kernels), model) / "model.tflite"


def _named(stage: str, kernels: Kernels) -> str:
    return stage if kernels == Kernels.xnnpack else f"{stage}_for_{kernels}"


def _kernels(pipeline: Pipeline, npu: Kernels | None) -> Kernels:
    return npu or find_consumer(pipeline.recipe.consumer).kernels


def _is_surveyed(pipeline: Pipeline) -> bool:
    """Whether `adapt` may change the float model. Most samples are then observed only once it has."""
    quant = pipeline.recipe.quant
    return pipeline.recipe.calibration.has_samples and bool(quant.search or quant.plan or quant.equalize)


def _observed(pipeline: Pipeline, kernels: Kernels, is_searched: bool) -> dict[str, Output]:
    """What is observed of the float model before a search, or without one."""
    model, quant = float_model(pipeline, kernels), pipeline.recipe.quant
    if not pipeline.recipe.calibration.has_samples:
        bounds = pipeline.from_model(_named("bound", kernels), stages.bound, model)
        return {"statistics/bounds": bounds / "statistics.bin"}
    if is_searched and _is_surveyed(pipeline):
        first = pipeline.from_model(_named("survey", kernels), stages.survey, model, **_samples(pipeline))
        found = {"sensitivities": first / "sensitivities.bin?", "expected": first / "expected.npz?"}
        return {"statistics/first": first / "statistics.bin"} | found
    if quant.rounding != WeightRounding.adaptive:  # all samples are then used alike
        return _shards(pipeline, kernels, "statistics", Observed.none)
    stage = stages.calibrate_first(quant.granularity)
    first = pipeline.from_model(_named("round_weights", kernels), stage, model, **_samples(pipeline))
    rest = _shards(pipeline, kernels, "statistics", Observed.first)
    return {"statistics/first": first / "statistics.bin", **rest, "weights": first / "weights.bin"}


def _shards(
    pipeline: Pipeline, kernels: Kernels, group: str, observed: Observed, **inputs: Output
) -> dict[str, Output]:
    """The statistics of the remaining samples, in shards that are observed side by side, as a group of inputs."""
    here = 1 if observed == Observed.first else 2  # the first samples are observed at the same time
    count = here if pipeline.recipe.executor == Executor.local else pipeline.recipe.ray.shards
    model, parts = float_model(pipeline, kernels), {}
    for shard in range(count):
        name, stage = "calibrate" if count == 1 else f"calibrate:{shard}", stages.calibrate(shard, count, observed)
        node = pipeline.from_model(_named(name, kernels), stage, model, **_samples(pipeline), **inputs)
        parts[f"{group}/{shard}"] = node / "statistics.bin"
    return parts


def quantized(pipeline: Pipeline, kernels: Kernels, name: str, stage: Stage, **inputs: Output) -> Node:
    """A stage that takes the float model with what calibration has observed. Those of the search take samples too."""
    observed = _observed(pipeline, kernels, is_searched="samples" in inputs)
    return pipeline.from_model(name, stage, float_model(pipeline, kernels), **observed, **inputs)


def int8(pipeline: Pipeline, npu: Kernels | None = None) -> Node:
    """NPU compilers take neither float ops nor per-channel dense weights."""
    per_channel_dense = not npu and takes_per_channel_dense(pipeline.recipe)
    kernels, name = _kernels(pipeline, npu), _named("int8", npu) if npu else "tflite_int8"
    if _keeps_integers(pipeline, npu):
        inputs = {"model": pipeline.originals.source / "integers.tflite?", "contract": pipeline.graph / "contract.json"}
        return pipeline.add(name, stages.keep_integers(pipeline.recipe.quant.io, per_channel_dense), inputs)
    stage = stages.int8(_settings(pipeline), per_channel_dense, "model_npu" if npu else "model_int8")
    return quantized(pipeline, kernels, name, stage, **_adapted(pipeline, npu))


def _keeps_integers(pipeline: Pipeline, npu: Kernels | None) -> bool:
    """Whether the model's own integer graph is taken as it is. The quantizer's would round in other places."""
    recipe, quant, own = pipeline.recipe, pipeline.recipe.quant, pipeline.originals.quantized
    kernels = {_kernels(pipeline, npu), _kernels(pipeline, None)} - ({Kernels.xnnpack} if npu else set())
    changes = (
        *(quant.rules, quant.mixed, quant.float_tail, quant.plan, quant.pins_outputs, quant.input_scale),
        *(quant.granularity == Granularity.tensor, recipe.input.fold_normalization),
        pipeline.head.cutting == Cutting.always,
    )
    return bool(own and kernels <= own.kept_for) and not any(changes)


def quick_int8(pipeline: Pipeline) -> Node:
    """The INT8 file as it ships. Other formats are made from `int8`, whose ops are still the model's own."""
    found = int8(pipeline)
    if _kernels(pipeline, None) != Kernels.xnnpack or _keeps_integers(pipeline, None):
        return found
    consumer = find_consumer(pipeline.recipe.consumer)
    stage = replace(
        stages.speed_up(pipeline.recipe.quant.granularity, consumer.has_own_xnnpack), writes=found.stage.writes
    )
    return pipeline.add("speed_up", stage, {"artifact": found / "."})


def sensitivity(pipeline: Pipeline, npu: Kernels | None = None) -> Node:
    """Its layers.json ranks the INT8 model's layers by the accuracy that they cost."""
    if _keeps_integers(pipeline, npu):
        raise InputError(
            "The model was quantized already, and the INT8 file keeps its integers unchanged, so no layer has lost any "
            "accuracy. To see what quantizing costs, build from the float model."
        )
    stage = stages.rank_layers(_settings(pipeline), not npu and takes_per_channel_dense(pipeline.recipe))
    details = int8(pipeline, npu) / "details.json"
    return quantized(
        pipeline, _kernels(pipeline, npu), "sensitivity", stage, details=details, **_adapted(pipeline, npu)
    )


def _settings(pipeline: Pipeline) -> Quant:
    """Those that mean the same are made the same, so that they share their work."""
    quant = pipeline.recipe.quant
    percentile = quant.percentile if quant.method == RangeMethod.percentile else Quant.percentile
    # Refining starts from the least error, and would only blur what another method was chosen for.
    refine = False if quant.refine is None and quant.method not in (None, RangeMethod.mse) else quant.refine
    return replace(quant, percentile=percentile, refine=refine, float_tail=quant.float_tail or None, plan=None)


def _adapted(pipeline: Pipeline, npu: Kernels | None) -> dict[str, Output]:
    later = (
        "method",
        "percentile",
        "io",
        "correct_bias",
        "double_channels",
        "refine",
        "output_scale",
        "output_zero_point",
    )
    quant = replace(_settings(pipeline), **{key: getattr(Quant, key) for key in later})
    kernels = _kernels(pipeline, npu)
    stage = stages.adapt(quant, pipeline.head.cutting, not npu, kernels in (Kernels.micro, Kernels.vela))
    inputs = _samples(pipeline) | {"latency": float_model(pipeline, kernels).node / "latency.json"}
    if path := pipeline.recipe.quant.plan:
        check = stages.check_plan(_settings(pipeline), kernels)
        inputs["plan"] = pipeline.add(_named("check:plan", kernels), check, {"plan": Path(path)}) / "plan.json"
    adapted = quantized(pipeline, kernels, _named("adapt", kernels), stage, **inputs)
    if _is_surveyed(pipeline):
        inputs |= _shards(pipeline, kernels, "rest", Observed.searched, adapted=adapted / "model.tflite?")
    return {"adapted": adapted / ".", **inputs}


def _samples(pipeline: Pipeline) -> dict[str, Output]:
    samples = pipeline.originals.calibration
    return {"samples": samples / "samples.bin", "index": samples / "index.json"}
