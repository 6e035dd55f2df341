"""MediaPipe Tasks: ImageClassifier, ImageSegmenter and ObjectDetector."""

from dataclasses import dataclass

from ....config.fields import Count, Share
from ....config.schema import HeadSetting, Recipe
from ....config.sections import DECODERS, Interpolation
from ....engine.graph import Output
from ....engine.stage import Job, Stage, stage
from ....inference.formats import LITERT, TFLITE_FILES
from ....planner.consumer import Consumer, refusal
from ....planner.heads import Head
from ....planner.pipeline import Pipeline
from ....planner.source import find_source
from ....planner.target import Built
from ....records.contract import Contract, HeadForm, Resize, Role, Task
from ....records.errors import InputError
from ....records.quantization import IoType


@dataclass
class MediaPipe:
    """A detector's suppression, which is fixed in the file."""

    min_score: Share = 0.25
    """With consumer=mediapipe, the lowest score of a detection that the file returns. An app can raise this threshold,
    but not lower it."""
    iou: Share | None = None
    """With consumer=mediapipe, the overlap (IoU) above which non-maximum suppression drops a box. By default, it is the
    model's usual threshold."""
    max_results: Count = 100
    """With consumer=mediapipe, the largest number of objects that the file returns for one picture."""


@stage("contract", "contract.json")
def check_source(job: Job) -> None:
    from ....data.scaling import require_scaling

    contract = Contract.read(job.inputs["contract"])
    how, decoder = contract.preprocessing, (contract.decoder or {}).get("name")
    require_scaling(contract, "MediaPipe feeds pictures")
    if how and (count := contract.inputs[0].shape[0]) > 1:
        raise InputError(f"MediaPipe feeds one picture, and the model takes {count}. Build it with a batch of 1.")
    takes_reals = contract.inputs[0].dtype == "float32" or contract.inputs[0].scale
    if not how or how.channels != 3 or len(contract.inputs) > 1 or not takes_reals:
        raise InputError("consumer=mediapipe needs a model whose one input is a colour picture. Use consumer=generic.")
    if decoder not in ("classify", "semantic", "yolo", *DECODERS) or contract.task == Task.obb:
        raise InputError(
            f"consumer=mediapipe takes classifiers, semantic segmenters and YOLO detectors of upright boxes, and this "
            f"is a {contract.task} model. If it is one of those, say so with model.task or model.decoder."
        )
    gives_classes = decoder in ("classify", "semantic") and contract.source_outputs[0].role == Role.classes
    if gives_classes or contract.class_rows > 1:
        raise InputError(
            "consumer=mediapipe needs one row with a score for each class, but this model gives class numbers, or "
            "several rows. End it before its ArgMax with model.outputs, or use consumer=generic."
        )
    if contract.task in (Task.pose, Task.segment):
        job.warnings.append(f"MediaPipe's ObjectDetector gives only the boxes of this {contract.task} model.")
    contract.write(job.out)


@stage("artifact", TFLITE_FILES, tools=LITERT)
def package(job: Job, settings: MediaPipe, is_from_ultralytics: bool) -> None:
    from . import packaging

    packaging.package(job, settings, is_from_ultralytics)


@stage("model contract core core_contract samples", "checks.json", tools=(*LITERT, "pillow"))
def check(job: Job, settings: MediaPipe) -> None:
    from . import checking

    checking.check(job, settings)


class MediaPipeTasks(Consumer):
    settings = MediaPipe
    loads = ("tflite_fp32", "tflite_fp16", "tflite_dynamic", "tflite_int8")
    check_source = check_source
    usage = "In MediaPipe Tasks: name {file} as the model asset, with the task's default options."
    changes_outputs = True
    has_own_xnnpack = True

    def targets(self, recipe: Recipe) -> list[str]:
        return ["tflite_fp32", *["tflite_int8"] * recipe.calibration.has_samples]

    def configure(self, recipe: Recipe) -> None:
        quant, picture = recipe.quant, recipe.input
        if recipe.head == HeadSetting.raw or quant.float_tail is False:
            raise refusal(recipe, "needs the decoding inside the file. Drop head=raw and quant.float_tail=false.")
        if recipe.tflite.allow_flex:
            raise refusal(recipe, "cannot run Flex ops. Drop tflite.allow_flex.")
        if recipe.model.has_own_decoder:
            raise refusal(
                recipe,
                f"cannot run your own decoder. Set model.decoder to one of {', '.join(DECODERS)}, or use "
                "consumer=generic.",
            )
        scale = 1 / (picture.divisor or 255) if quant.io == IoType.uint8 else None  # it feeds raw pixels
        if quant.input_scale not in (None, scale) or quant.input_zero_point:
            raise refusal(
                recipe,
                "ignores the input's scale, so edgebake sets that itself. Remove quant.input_scale and "
                "quant.input_zero_point.",
            )
        if scale:
            quant.input_scale = scale
        else:
            quant.io = IoType.float32
        if recipe.model.decoder or find_source(recipe).patches_head:
            quant.float_tail = True
        # It has one mean and one std for all channels, and stretches without antialiasing, whatever a preset says.
        picture.fold_normalization = True
        picture.resize, picture.interpolation = Resize.stretch, Interpolation.linear

    def head(self, recipe: Recipe, target: str) -> Head:
        if recipe.head != HeadSetting.auto:
            return super().head(recipe, target)
        form = HeadForm.normalized if find_source(recipe).patches_head else HeadForm.original
        return Head(form, "MediaPipe needs the decoding inside the file")

    def packaging(self, pipeline: Pipeline, built: Built) -> Stage:
        return package(pipeline.recipe.section(MediaPipe), pipeline.recipe.model.kind == "ultralytics")

    def checks(self, pipeline: Pipeline, target: str, built: Built) -> Output:
        assert built.core
        inputs = {"core": built.core.node / "model.tflite", "core_contract": built.core.node / "contract.json"}
        inputs["samples"] = pipeline.originals.evaluation_inputs(next(iter(pipeline.originals.sets)))["samples"]
        stage = check(pipeline.recipe.section(MediaPipe))
        return pipeline.from_model(f"check:{target}", stage, built.node / "model.tflite", **inputs) / "checks.json"


CONSUMER = MediaPipeTasks()
