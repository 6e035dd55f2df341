"""TFLite Micro, on microcontrollers."""

from dataclasses import dataclass, replace
from pathlib import Path

from ....config.fields import Count
from ....config.schema import HeadSetting, Recipe
from ....engine.code import tool_version
from ....engine.graph import Output
from ....engine.stage import Job, Stage, stage
from ....inference.formats import LITERT, TFLITE_FILES
from ....planner.consumer import Consumer, refusal
from ....planner.heads import Head
from ....planner.pipeline import Pipeline
from ....planner.source import find_source
from ....planner.target import Built
from ....records.contract import HeadForm
from ....records.quantization import Kernels

DISTRIBUTION = "tflite-micro"
INSTALL = "Run `pip install '.[micro]'` in edgebake's folder; its wheels are for x86-64 Linux."


@dataclass
class Micro:
    max_arena: Count | None = None
    """The most bytes of RAM that the tensor arena may take."""
    max_flash: Count | None = None
    """The most bytes that the model's array may take."""


@stage("artifact", TFLITE_FILES, tools=LITERT)
def package(job: Job, name: str, interpreter: str | None) -> None:
    from . import packaging

    packaging.package(job, name, interpreter)


@stage("model contract details samples", "checks.json", tools=LITERT)
def check(job: Job, limits: Micro) -> None:
    from . import checking

    checking.check(job, limits.max_arena, limits.max_flash)


def _with_interpreter(stage: Stage) -> Stage:
    return replace(stage, tools=(*stage.tools, DISTRIBUTION)) if tool_version(DISTRIBUTION) else stage


class TfliteMicro(Consumer):
    settings = Micro
    kernels = Kernels.micro
    default_targets = ("tflite_int8",)
    loads = ("tflite_int8", "tflite_int16x8", "tflite_fp32", "vela")
    usage = "In TFLite Micro: compile {stem}.c with your program. {stem}.h has the lines that load it."
    packages_twins = False

    def configure(self, recipe: Recipe) -> None:
        if recipe.tflite.allow_flex:
            raise refusal(recipe, "cannot run Flex ops. Drop tflite.allow_flex.")
        if unusable := {"tflite_dynamic", "tflite_fp16"}.intersection(recipe.targets or []):
            raise refusal(recipe, f"cannot run {min(unusable)}. Use tflite_int8, tflite_int16x8 or tflite_fp32.")
        if recipe.section(Micro).max_arena and not tool_version(DISTRIBUTION):
            raise refusal(recipe, f"needs {DISTRIBUTION} to check micro.max_arena. {INSTALL}")

    def head(self, recipe: Recipe, target: str) -> Head:
        if recipe.head == HeadSetting.auto and not find_source(recipe).patches_head:
            return Head(HeadForm.original, "a microcontroller gets the whole model in one array")
        return super().head(recipe, target)

    def packaging(self, pipeline: Pipeline, built: Built) -> Stage:
        return _with_interpreter(package(Path(built.file).stem, tool_version(DISTRIBUTION)))

    def checks(self, pipeline: Pipeline, target: str, built: Built) -> Output:
        samples = pipeline.originals.evaluation_inputs(next(iter(pipeline.originals.sets)))["samples"]
        stage, model = _with_interpreter(check(pipeline.recipe.section(Micro))), built.node / "model.tflite"
        node = pipeline.from_model(
            f"check:{target}", stage, model, details=built.node / "details.json", samples=samples
        )
        return node / "checks.json"


CONSUMER = TfliteMicro()
