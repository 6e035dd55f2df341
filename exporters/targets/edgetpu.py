"""INT8 TFLite, compiled for the Coral Edge TPU."""

import subprocess
import sys
from dataclasses import asdict, fields
from pathlib import Path

from edgebake.devices.edgetpu.locate import find_compiler
from edgebake.devices.edgetpu.options import CompilerOptions
from edgebake.engine.graph import Stage
from edgebake.locations import cache_folder
from edgebake.planning.pipeline import LITERT, Pipeline
from edgebake.planning.quantization import int8_for_npu
from edgebake.planning.target import Built, Target

_PROBE = "from edgebake.devices.edgetpu.delegate import open_device; print(open_device()[1] or '')"


def plan(pipeline: Pipeline) -> Built:
    settings = pipeline.recipe.edgetpu
    stage = Stage("edgebake.stages.edgetpu:prepare_model", tools=LITERT)
    params = {"approximate": settings.approximate, "multiple_subgraphs": settings.multiple_subgraphs}
    quantized = int8_for_npu(pipeline)
    prepared = pipeline.from_model(
        "edgetpu_prepare", stage, quantized / "model.tflite", params, details=quantized / "details.json"
    )
    twin = Built(prepared, "tflite", "model_edgetpu_cpu.tflite")
    if not settings.compile:
        return twin
    options = {field.name: asdict(settings)[field.name] for field in fields(CompilerOptions)}
    others = [Path(path) for path in options.pop("co_compile")]
    CompilerOptions(**options, co_compile=tuple(others))
    compiler = find_compiler(settings.compiler, cache_folder(pipeline.recipe.cache))
    compiled = pipeline.from_model(
        "edgetpu",
        Stage("edgebake.stages.edgetpu:compile_prepared", tools=LITERT, at_caller=True),
        prepared / "model.tflite",
        {"options": options, "version": compiler.version},
        details=prepared / "details.json",
        compiler=compiler.path,
        **{f"other/{index:03}_{path.name}": path for index, path in enumerate(others)},
    )
    cannot_run = "Its segments need one Edge TPU each." if settings.segments > 1 else _why_no_device()
    file = (
        "model_edgetpu.tflite" if settings.segments == 1 else f"model_segment_0_of_{settings.segments}_edgetpu.tflite"
    )
    return Built(compiled, "edgetpu", file, twin, {"edgetpu": settings.min_mapped}, cannot_run)


def _why_no_device() -> str | None:
    """Asked of another process, since a mismatched runtime library crashes the one that loads it."""
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, timeout=60, check=True
        )
    except subprocess.SubprocessError:
        return "The Edge TPU runtime crashed or hung. Install a libedgetpu that matches ai-edge-litert."
    return probe.stdout.strip() or None


TARGET = Target(plan, activations="int8", is_npu=True)
