"""TFLite's GPU delegate on phones."""

from ...config.schema import HeadSetting, Recipe
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...planner.consumer import Consumer, refusal
from ...planner.heads import Head
from ...planner.source import find_source
from ...records.contract import Contract, HeadForm
from ...records.errors import StageError
from ...records.files import read_record
from ...records.manifest import Details
from ...records.quantization import Kernels


@stage("artifact", TFLITE_FILES, tools=LITERT)
def package(job: Job, kind: str) -> None:
    """Rewrites what the delegate refuses, and checks what is left."""
    from ...compiler.tflite.artifact import write_model
    from ...compiler.tflite.reader import read
    from ..devices import mobile_gpu

    graph = read(job.inputs["artifact"] / "model.tflite")
    contract = Contract.read(job.inputs["artifact"] / "contract.json")
    details = read_record(job.inputs["artifact"] / "details.json", Details)
    details.rewrites = [*(details.rewrites or []), *mobile_gpu.GPU_DELEGATE.prepare(graph)]
    analysis = write_model(graph, contract, job.out, details, analyse=mobile_gpu.analyse).analysis
    if analysis and (blockers := analysis["blockers"]):
        first = blockers[0]
        raise StageError(
            f"The GPU delegate cannot run {len(blockers)} of the model's ops. The first is {first['op']} at "
            f"{first['tensor']}: {first['reason']} {first['remedy']} With consumer=generic, those ops are left to run "
            "on the CPU."
        )


class MobileGpu(Consumer):
    default_targets = ("tflite_fp16",)
    kernels = Kernels.gpu
    loads = ("tflite_fp16", "tflite_fp32", "tflite_int8")
    package = package

    def configure(self, recipe: Recipe) -> None:
        if recipe.tflite.allow_flex:
            raise refusal(recipe, "cannot run Flex ops. Drop tflite.allow_flex.")
        if unusable := {"tflite_dynamic", "tflite_int16x8"}.intersection(recipe.targets or []):
            raise refusal(recipe, f"cannot run {min(unusable)}. Use tflite_fp16, tflite_fp32 or tflite_int8.")

    def head(self, recipe: Recipe, target: str) -> Head:
        if recipe.head == HeadSetting.auto and find_source(recipe).patches_head:
            reason = "the GPU delegate has no top-k, and computes in 16 bits"
            return Head(HeadForm.raw, reason, per_stride=recipe.per_stride is not False)
        return super().head(recipe, target)


CONSUMER = MobileGpu()
