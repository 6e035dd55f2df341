"""Plans the stages that quantize a model."""

from dataclasses import replace

from ..compiler.quantization import stages
from ..config.sections import Executor
from ..engine.graph import Node, Output
from ..engine.stage import Stage
from ..records.quantization import Granularity, Quant, RangeMethod, WeightRounding
from .pipeline import Pipeline
from .runtimes import takes_per_channel_dense


def float_model(pipeline: Pipeline) -> Output:
    """The one that is observed and quantized."""
    model, quant = pipeline.float_tflite / "model.tflite", pipeline.recipe.quant
    if quant.granularity == Granularity.tensor if quant.equalize is None else quant.equalize:
        return pipeline.from_model("equalize", stages.equalize, model) / "model.tflite"
    return model


def statistics(pipeline: Pipeline) -> Output:
    """On a cluster, shards are observed side by side. They merge to the very bytes of a single pass."""
    shards = 1 if pipeline.recipe.executor == Executor.local else pipeline.recipe.ray.shards
    model, samples, parts = float_model(pipeline), _samples(pipeline)["samples"], {}
    for shard in range(shards):
        name = "calibrate" if shards == 1 else f"calibrate:{shard}"
        part = pipeline.from_model(name, stages.calibrate(shard, shards), model, samples=samples)
        parts[f"shard/{shard}"] = part / "statistics.bin"
    return (part if shards == 1 else pipeline.add("calibrate", stages.merge_statistics, parts)) / "statistics.bin"


def quantized(pipeline: Pipeline, name: str, stage: Stage, *, with_samples: bool = False) -> Node:
    model, quant = float_model(pipeline), pipeline.recipe.quant
    inputs = {"statistics": statistics(pipeline)} | (_samples(pipeline) if with_samples else {})
    if quant.rounding == WeightRounding.adaptive:
        rounded = pipeline.from_model(
            "round_weights", stages.round_weights(quant.granularity), model, **_samples(pipeline)
        )
        inputs["weights"] = rounded / "weights.bin"
    return pipeline.from_model(name, stage, model, **inputs)


def int8(pipeline: Pipeline, *, for_npu: bool = False) -> Node:
    """NPU compilers take neither float ops nor per-channel dense weights."""
    quant = pipeline.recipe.quant
    refine = quant.method == RangeMethod.mse if quant.refine is None else quant.refine
    percentile = quant.percentile if quant.method == RangeMethod.percentile else Quant.percentile
    stage = stages.int8(
        replace(quant, percentile=percentile, refine=refine, float_tail=bool(quant.float_tail)),
        not for_npu and takes_per_channel_dense(pipeline.recipe),
    )
    return quantized(pipeline, "int8_for_npu" if for_npu else "tflite_int8", stage, with_samples=refine)


def sensitivity(pipeline: Pipeline, *, for_npu: bool = False) -> Node:
    """Its layers.json ranks the INT8 model's layers by the accuracy that they cost."""
    inputs = {"quantized": int8(pipeline, for_npu=for_npu) / "model.tflite", "statistics": statistics(pipeline)}
    return pipeline.from_model("sensitivity", stages.rank_layers, float_model(pipeline), **inputs, **_samples(pipeline))


def _samples(pipeline: Pipeline) -> dict[str, Output]:
    samples = pipeline.originals.calibration
    return {"samples": samples / "samples.bin", "index": samples / "index.json"}
