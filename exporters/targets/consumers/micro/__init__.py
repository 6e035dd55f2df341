"""TFLite Micro, on microcontrollers."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ....config.fields import Count
from ....config.schema import HeadSetting, Recipe
from ....engine.code import tool_version
from ....engine.extras import how_to_install
from ....engine.graph import Output
from ....engine.stage import Job, Stage, stage
from ....inference.formats import LITERT, TFLITE_FILES
from ....planner.consumer import Consumer, refusal
from ....planner.heads import Head
from ....planner.pipeline import Pipeline
from ....planner.source import find_source
from ....planner.target import Built
from ....records.contract import HeadForm
from ....records.errors import InputError
from ....records.files import is_forbidden
from ....records.quantization import Kernels

DISTRIBUTION = "tflite-micro"

_C_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# The output folder goes on the include path, where a header of such a name would hide the C library's own.
_C_HEADERS = (
    "alloca assert complex ctype endian errno features fenv float inttypes limits locale malloc math memory sched "
    "setjmp signal stdarg stdatomic stdbool stddef stdint stdio stdlib string strings threads time unistd wchar"
)


@dataclass
class Micro:
    name: str | None = None
    """With consumer=micro, the name of the generated C files, and the prefix of every identifier in them. By default,
    it is the .tflite file's name."""
    max_arena: Count | None = None
    """With consumer=micro, the bytes of RAM that the tensor arena may take. The build fails above it."""
    max_flash: Count | None = None
    """With consumer=micro, the bytes of flash that the model's C array may take. The build fails above it."""


@stage("artifact", TFLITE_FILES, tools=LITERT)
def package(job: Job, interpreter: str | None) -> None:
    from . import packaging

    packaging.package(job, interpreter)


@stage("artifact", TFLITE_FILES, tools=LITERT)
def write_source(job: Job, name: str, version: str | None) -> None:
    from . import source_code

    source_code.write_source(job, name, version)


@stage("model contract details samples", "checks.json", tools=LITERT)
def check(job: Job, max_arena: int | None, max_flash: int | None) -> None:
    from . import checking

    checking.check(job, max_arena, max_flash)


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
            raise refusal(recipe, f"needs {DISTRIBUTION} to check micro.max_arena. {how_to_install([DISTRIBUTION])}")
        if (name := recipe.section(Micro).name) is not None and not _C_NAME.fullmatch(name):
            raise InputError(
                f"micro.name is {name[:80]!r}, which is not a valid identifier in C. Use up to 64 letters, digits and "
                "underscores, with a letter first, as in wake_word."
            )
        if name and is_forbidden(name):
            raise InputError(f"micro.name is '{name}', which Windows does not allow for a file. Use {name}_model.")
        if name and name.lower() in _C_HEADERS.split():
            raise InputError(
                f"micro.name is '{name}', so the header would hide the C library's {name.lower()}.h. Use another name, "
                f"such as {name}_model."
            )

    def head(self, recipe: Recipe, target: str) -> Head:
        if recipe.head == HeadSetting.auto and not find_source(recipe).patches_head:
            return Head(HeadForm.original, "a microcontroller gets the whole model in one array")
        return super().head(recipe, target)

    def packaging(self, pipeline: Pipeline, built: Built) -> Stage:
        return _with_interpreter(package(tool_version(DISTRIBUTION)))

    def packaged(self, pipeline: Pipeline, target: str, built: Built, suffix: str = "") -> Built:
        """The C files are a stage of their own, so that another name or version measures nothing again."""
        if target not in self.loads:
            return built
        fitted, recipe = super().packaged(pipeline, target, built, suffix), pipeline.recipe
        stage = write_source(self._c_name(recipe, target, built), recipe.release.version_text())
        stage = replace(stage, writes=fitted.node.stage.writes)
        node = pipeline.add(f"write_c:{target}", stage, {"artifact": fitted.node / "."})
        return replace(fitted, node=node, runs_alone=True)

    def _c_name(self, recipe: Recipe, target: str, built: Built) -> str:
        """`micro.name` is the first target's. Any other has it in the place of `model`, as in wake_fp32."""
        name, stem = recipe.section(Micro).name, Path(built.file).stem
        if name and target == next(each for each in recipe.targets or [] if each in self.loads):
            return name
        return (name or "model") + stem.removeprefix("model")

    def checks(self, pipeline: Pipeline, target: str, built: Built) -> Output:
        samples = pipeline.originals.evaluation_inputs(next(iter(pipeline.originals.sets)))["samples"]
        limits = pipeline.recipe.section(Micro)
        stage, model = _with_interpreter(check(limits.max_arena, limits.max_flash)), built.node / "model.tflite"
        node = pipeline.from_model(
            f"check:{target}", stage, model, details=built.node / "details.json", samples=samples
        )
        return node / "checks.json"


CONSUMER = TfliteMicro()
