"""INT8 TFLite, compiled for the Coral Edge TPU."""

import shutil
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from ...compiler.tflite.stages import carry_pieces, downgrade_pieces, report_too_new
from ...config.fields import Count, Section, Share, location, locations
from ...engine.locations import cache_folder
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...planner.pipeline import Pipeline
from ...planner.quantization import int8
from ...planner.runtimes import oldest_runtime
from ...planner.target import Built, Target
from ...records.contract import Contract
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.quantization import Kernels
from ...records.runtimes import NPU_RUNTIME, parse_release
from .locate import Compiler, find_compiler
from .options import CompilerOptions

_PROBE = "from edgebake.inference.runtimes.edgetpu import open_device; print(open_device()[1] or '')"


@dataclass
class EdgeTpu(Section):
    compile: bool = True
    """Run the Edge TPU compiler. With false, no compiler is needed, and you get the uncompiled INT8 file with a
    prediction of which ops would run on the Edge TPU."""
    compiler: str | None = location()
    """The path of edgetpu_compiler. By default, it is looked for on PATH, and then where edgebake install puts it."""
    search_delegate: bool = False
    """If compiling fails, let the compiler try again with fewer ops on the Edge TPU, until it succeeds."""
    search_step: Count = 1
    """With edgetpu.search_delegate, how many more ops are left to the CPU at each try."""
    timeout: Count = 180
    """The number of seconds that the compiler may take for one try."""
    deadline: Annotated[float, Meta(ge=0.1)] = 1800.0
    """The number of seconds that the compiler may take for all its tries together."""
    min_runtime: Annotated[int, Meta(ge=10)] | None = None
    """The oldest version of the Edge TPU runtime that has to run the file, from 10 to 14. Older versions support fewer
    ops."""
    multiple_subgraphs: bool = False
    """Let the ops after an unsupported one run on the Edge TPU too. Otherwise they all run on the CPU."""
    segments: Count = 1
    """The number of files to split the model into, to run it as a pipeline over that many Edge TPUs."""
    co_compile: list[str] = locations()
    """Other INT8 .tflite files to compile together with this one, so that they share one Edge TPU's memory."""
    approximate: bool = False
    """Replace ops that the Edge TPU lacks, such as GELU, with approximations that change the results slightly."""
    min_mapped: Share = 0.5
    """The fraction of the ops that has to run on the Edge TPU. The build fails below it."""


def plan(pipeline: Pipeline) -> Built:
    settings, quantized = pipeline.recipe.section(EdgeTpu), int8(pipeline, Kernels.edgetpu)
    stage = prepare_model(settings.approximate, settings.multiple_subgraphs, oldest_runtime(pipeline.recipe))
    inputs = {"details": quantized / "details.json", "beside": quantized / "beside?"}
    prepared = pipeline.from_model("edgetpu_prepare", stage, quantized / "model.tflite", **inputs)
    twin = Built(prepared, "tflite", "model_edgetpu_cpu.tflite")
    if not settings.compile:
        return replace(twin, min_mapped={"edgetpu": settings.min_mapped})
    options = CompilerOptions(**{item.name: getattr(settings, item.name) for item in fields(CompilerOptions)})
    compiler = find_compiler(settings.compiler, cache_folder(pipeline.recipe.cache))
    compiled = pipeline.from_model(
        "edgetpu",
        compile_prepared(replace(options, co_compile=()), compiler.version),
        prepared / "model.tflite",
        details=prepared / "details.json",
        beside=prepared / "beside?",
        compiler=compiler.path,
        **{f"other/{index:03}_{Path(path).name}": Path(path) for index, path in enumerate(settings.co_compile)},
    )
    cannot_run = (
        "It is split into segments, which need one Edge TPU each." if settings.segments > 1 else _why_no_device()
    )
    file = (
        "model_edgetpu.tflite" if settings.segments == 1 else f"model_segment_0_of_{settings.segments}_edgetpu.tflite"
    )
    min_mapped = {"edgetpu": settings.min_mapped}
    return Built(compiled, "edgetpu", file, twin, min_mapped, cannot_run, is_in_segments=settings.segments > 1)


@stage("model contract details beside", TFLITE_FILES, tools=LITERT)
def prepare_model(job: Job, approximate: bool, multiple_subgraphs: bool, oldest: str | None) -> None:
    from ...compiler.passes import downgrading
    from ...compiler.tflite.artifact import write_model
    from ...compiler.tflite.reader import from_bytes, read
    from ...compiler.tflite.writer import to_bytes
    from .analysis import analyse
    from .prepare import prepare

    graph, details = read(job.inputs["model"]), read_record(job.inputs["details"], Details)
    details.rewrites = prepare(graph, approximate=approximate)
    predict = partial(analyse, multiple_subgraphs=multiple_subgraphs)
    if blockers := predict(from_bytes(to_bytes(graph)))["blockers"]:  # at the op versions that it needs now
        first = blockers[0]
        job.warnings.append(
            f"The Edge TPU cannot run {len(blockers)} of the model's ops. The first is {first['op']} at "
            f"{first['tensor']}: {first['reason']} {first['remedy']}"
        )
    # Only now, so that the warning names the model's own op and not what stands in for it.
    # The compiler is as old as that runtime, whichever one the recipe names.
    details.rewrites += downgrading.downgrade(graph, min(oldest or NPU_RUNTIME, NPU_RUNTIME, key=parse_release))
    carry_pieces(job)
    details.rewrites += downgrade_pieces(job, oldest or NPU_RUNTIME, bool(oldest))
    report_too_new(job, downgrading.too_new(graph, oldest or NPU_RUNTIME), bool(oldest))
    write_model(graph, Contract.read(job.inputs["contract"]), job.out, details, analyse=predict)


@stage("model contract details beside compiler other/*", TFLITE_FILES, tools=LITERT, at_caller=True)
def compile_prepared(job: Job, options: CompilerOptions, version: str) -> None:
    from ...compiler.tflite.attachments import attach
    from .compiler import compile_model

    contract, details = Contract.read(job.inputs["contract"]), read_record(job.inputs["details"], Details)
    options = replace(options, co_compile=tuple(job.group("other").values()))
    compilation = compile_model(
        Compiler(job.inputs["compiler"], version), job.inputs["model"], job.out / "beside", options
    )
    print(compilation.output)
    shutil.move(compilation.files[0], job.out / "model.tflite")
    attach(job.out / "model.tflite", {"edgebake.json": contract.to_json()})  # the compiler drops all metadata
    write_json(job.out / "details.json", msgspec.structs.replace(details, edgetpu=compilation.report))
    contract.write(job.out)
    carry_pieces(job)


def _why_no_device() -> str | None:
    """Asked of another process, since a mismatched runtime library crashes the one that loads it."""
    try:
        probe = subprocess.run(
            [sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, timeout=60, check=True
        )
    except subprocess.SubprocessError:
        return "The Edge TPU runtime crashed or hung. Install a libedgetpu that matches your TFLite interpreter."
    return probe.stdout.strip() or None


TARGET = Target(plan, activations="int8", is_npu=True, npu=Kernels.edgetpu, settings=EdgeTpu)
