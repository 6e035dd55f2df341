"""The stages that quantize a model."""

from dataclasses import asdict
from typing import Any

from edgebake.engine.graph import Node, Output, Stage, WorkerKind
from edgebake.planning.pipeline import LITERT, TENSORFLOW, Pipeline


def float_model(pipeline: Pipeline) -> Output:
    """The one that is observed and quantized."""
    model, quant = pipeline.float_tflite / "model.tflite", pipeline.recipe.quant
    if quant.granularity == "tensor" if quant.equalize is None else quant.equalize:
        stage = Stage("edgebake.stages.equalize:equalize_channels", tools=LITERT)
        return pipeline.from_model("equalize", stage, model) / "model.tflite"
    return model


def statistics(pipeline: Pipeline) -> Node:
    """On a cluster, shards are observed side by side. They merge to the very bytes of a single pass."""
    shards = 1 if pipeline.recipe.executor == "local" else pipeline.recipe.ray.shards
    parts = [
        pipeline.from_model(
            "calibrate" if shards == 1 else f"calibrate:{shard}",
            Stage("edgebake.stages.calibrate:calibrate", tools=LITERT),
            float_model(pipeline),
            {"shard": shard, "shards": shards},
            samples=pipeline.originals.calibration / "samples.bin",
        )
        for shard in range(shards)
    ]
    if shards == 1:
        return parts[0]
    inputs = {f"shard/{shard}": part / "statistics.bin" for shard, part in enumerate(parts)}
    return pipeline.add("calibrate", Stage("edgebake.stages.calibrate:merge"), inputs)


def quantized(pipeline: Pipeline, name: str, function: str, params: dict[str, Any]) -> Node:
    model, samples, quant = (
        float_model(pipeline),
        pipeline.originals.calibration,
        pipeline.recipe.quant,
    )
    inputs = {"statistics": statistics(pipeline) / "statistics.bin"}
    data = {"samples": samples / "samples.bin", "index": samples / "index.json"}
    if params.get("refine"):
        inputs |= data
    if quant.rounding == "adaptive":
        stage = Stage("edgebake.stages.round_weights:round_weights", tools=LITERT)
        rounded = pipeline.from_model("round_weights", stage, model, {"granularity": quant.granularity}, **data)
        inputs["weights"] = rounded / "weights.bin"
    worker: WorkerKind = "quantizer" if function == "int8" else "tensorflow"
    stage = Stage(f"edgebake.stages.quantize:{function}", worker, (*TENSORFLOW, *LITERT))
    return pipeline.from_model(name, stage, model, params, **inputs)


def int8(pipeline: Pipeline, name: str = "tflite_int8", **changes: Any) -> Node:
    params = asdict(pipeline.recipe.quant) | {"per_channel_dense": True} | changes
    params["percentile"] = params["percentile"] if params["method"] == "percentile" else None
    params["refine"] = params["method"] == "mse" if params["refine"] is None else params["refine"]
    params["float_tail"] = bool(params["float_tail"])
    return quantized(pipeline, name, "int8", params)


def int8_for_npu(pipeline: Pipeline) -> Node:
    """NPU compilers take neither float ops nor per-channel dense weights."""
    return int8(pipeline, "int8_for_npu", per_channel_dense=False)


def sensitivity(pipeline: Pipeline, *, for_npu: bool = False) -> Node:
    """Its layers.json ranks the INT8 model's layers by the accuracy that they cost."""
    return pipeline.from_model(
        "sensitivity",
        Stage("edgebake.stages.sensitivity:rank_layers", tools=LITERT),
        float_model(pipeline),
        quantized=(int8_for_npu(pipeline) if for_npu else int8(pipeline)) / "model.tflite",
        statistics=statistics(pipeline) / "statistics.bin",
        samples=pipeline.originals.calibration / "samples.bin",
        index=pipeline.originals.calibration / "index.json",
    )
