"""The stages that quantize a model."""

from dataclasses import asdict
from typing import Any

from edgebake.engine.graph import Node, Stage
from edgebake.planning.pipeline import LITERT, TENSORFLOW, Pipeline


def statistics(pipeline: Pipeline) -> Node:
    stage = Stage("edgebake.stages.calibrate:calibrate", tools=LITERT)
    samples = pipeline.originals.calibration / "samples.bin"
    return pipeline.from_model("calibrate", stage, pipeline.float_tflite / "model.tflite", samples=samples)


def quantized(pipeline: Pipeline, name: str, function: str, params: dict[str, Any]) -> Node:
    stage = Stage(f"edgebake.stages.quantize:{function}", "tensorflow", (*TENSORFLOW, *LITERT))
    observed = statistics(pipeline) / "statistics.bin"
    return pipeline.from_model(name, stage, pipeline.float_tflite / "model.tflite", params, statistics=observed)


def int8(pipeline: Pipeline, name: str, **changes: Any) -> Node:
    params = asdict(pipeline.recipe.quant) | {"per_channel_dense": True} | changes
    params["percentile"] = params["percentile"] if params["method"] == "percentile" else None
    return quantized(pipeline, name, "int8", params)


def int8_for_npu(pipeline: Pipeline) -> Node:
    """NPU compilers take neither float ops nor per-channel dense weights."""
    return int8(pipeline, "int8_for_npu", per_channel_dense=False, float_tail=False, allow_float=False)
