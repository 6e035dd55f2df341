"""INT8 TFLite, compiled for Arm's Ethos-U."""

from dataclasses import dataclass, fields, replace
from enum import StrEnum

import msgspec

from ...compiler.tflite.stages import carry_pieces
from ...config.fields import Count, Share
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...planner.pipeline import Pipeline
from ...planner.quantization import int8
from ...planner.runtimes import for_oldest_runtime
from ...planner.target import Built, Target
from ...records.contract import Contract
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.quantization import Kernels
from ...records.runtimes import NPU_RUNTIME
from .options import DISTRIBUTION, VelaOptions, check_vela

Strategy = StrEnum("Strategy", {"Performance": "Performance", "Size": "Size"})


@dataclass
class Vela:
    accelerator: str = "ethos-u55-256"
    """The Arm Ethos-U NPU to compile for, with its number of MAC units, such as ethos-u55-128 or ethos-u65-512."""
    optimise: Strategy = Strategy.Performance
    """Whether the Vela compiler aims for the fastest inference (Performance) or the least memory (Size)."""
    config: str | None = None
    """The Vela .ini file that describes your board. By default, Arm's reference file is used."""
    system_config: str | None = None
    """The System_Config section of vela.config to use. By default, it is Arm's reference system for the accelerator."""
    memory_mode: str | None = None
    """The Memory_Mode section of vela.config to use. By default, it is Shared_Sram for an Ethos-U55, and
    Dedicated_Sram_384KB for a U65 or U85."""
    arena_cache_size: Count | None = None
    """The number of bytes of SRAM that Vela may use for tensors. By default, vela.memory_mode decides."""
    min_mapped: Share = 0.5
    """The fraction of the ops that has to run on the NPU. The build fails below it."""


def plan(pipeline: Pipeline) -> Built:
    settings = pipeline.recipe.section(Vela)
    check_vela(options := VelaOptions(**{item.name: getattr(settings, item.name) for item in fields(VelaOptions)}))
    prepared, stage = int8(pipeline, Kernels.vela), compile_prepared(replace(options, config=None))
    twin = for_oldest_runtime(pipeline, "vela_twin", Built(prepared, "tflite", "model_vela_cpu.tflite"), NPU_RUNTIME)
    inputs = {"details": prepared / "details.json", "beside": twin.node / "beside?"}
    compiled = pipeline.from_model("vela", stage, prepared / "model.tflite", config=options.config_file(), **inputs)
    return Built(
        compiled, "vela", "model_vela.tflite", twin, {"vela": settings.min_mapped}, "It runs only on an Ethos-U NPU."
    )


@stage("model contract config details beside", TFLITE_FILES, tools=(*LITERT, DISTRIBUTION))
def compile_prepared(job: Job, options: VelaOptions) -> None:
    from .compiler import compile_model

    compilation = compile_model(job.inputs["model"], job.out, replace(options, config=str(job.inputs["config"])))
    print(compilation.output)
    compilation.file.rename(job.out / "model.tflite")
    details = read_record(job.inputs["details"], Details)
    write_json(job.out / "details.json", msgspec.structs.replace(details, vela=compilation.report))
    Contract.read(job.inputs["contract"]).write(job.out)
    carry_pieces(job)


TARGET = Target(plan, activations="int8", is_npu=True, npu=Kernels.vela, settings=Vela)
