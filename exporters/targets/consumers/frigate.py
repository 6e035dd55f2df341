"""Frigate's yolo-generic model type on a Coral."""

import math
import shutil

import yaml

from ...config.schema import Recipe
from ...engine.stage import Job, Stage, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...planner.consumer import Consumer, refusal
from ...planner.heads import Head
from ...planner.pipeline import Pipeline
from ...planner.target import Built, find_target
from ...records.contract import Contract, HeadForm
from ...records.errors import InputError, StageError
from ..edgetpu import EdgeTpu

_BOX_CHANNELS = 64
_OLDEST_FRIGATE = "0.17"  # the first that decodes YOLO on a Coral
_FOLDER = "/config/model_cache"


@stage("contract", "contract.json")
def check_source(job: Job) -> None:
    contract = Contract.read(job.inputs["contract"])
    head, how = contract.decoder or {}, contract.preprocessing
    if contract.task != "detect":
        raise InputError(
            f"consumer=frigate needs a detector, and this is a {contract.task} model. Set model.weights to a YOLO v8 "
            "or 11 detection model."
        )
    if head.get("strides") != [8, 16, 32] or head["bins"] * 4 != _BOX_CHANNELS or not how or how.channels != 3:
        raise InputError(
            "consumer=frigate needs a 3-channel detector with strides 8, 16 and 32 and 16 bins per box side, as YOLO "
            f"v8 and 11 have. This one has strides {head.get('strides')} and {head.get('bins')} bins. Set "
            "model.weights to a YOLO v8 or 11 detection model."
        )
    if how.size[0] != how.size[1]:
        raise InputError(
            f"Frigate feeds square crops, which input.size={how.size} would distort. Use a square size, such as "
            "input.size=[320,320]."
        )
    contract.write(job.out)


@stage("artifact", TFLITE_FILES, tools=LITERT)
def package(job: Job, model_file: str | None) -> None:
    """Only the file that the config names brings it, so there is no config without that file."""
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    contract = Contract.read(job.out / "contract.json")
    _check(contract)
    how, beside = contract.preprocessing, job.out / "beside"
    assert how and contract.labels
    beside.mkdir(exist_ok=True)
    names = [" ".join(name.splitlines()).strip() or str(index) for index, name in enumerate(contract.labels)]
    (beside / "labelmap.txt").write_text(
        "".join(f"{index} {name}\n" for index, name in enumerate(names)), "utf-8", newline="\n"
    )
    if model_file is None:
        return
    config = {
        "detectors": {"coral": {"type": "edgetpu", "device": "usb"}},
        "model": {
            "model_type": "yolo-generic",
            "path": f"{_FOLDER}/{model_file}",
            "labelmap_path": f"{_FOLDER}/labelmap.txt",
            "width": how.size[1],
            "height": how.size[0],
            "input_tensor": "nhwc",
            "input_pixel_format": "bgr" if how.bgr else "rgb",
        },
        "objects": {"track": list(dict.fromkeys(names))},  # otherwise it tracks only "person"
    }
    heading = f"# For Frigate {_OLDEST_FRIGATE} or later. Copy {model_file} and labelmap.txt to {_FOLDER}.\n"
    (beside / "frigate.yaml").write_text(heading + yaml.safe_dump(config, sort_keys=False), "utf-8", newline="\n")


def _check(contract: Contract) -> None:
    (picture,), how = contract.inputs, contract.preprocessing
    assert how
    cells = sum((how.size[0] // stride) * (how.size[1] // stride) for stride in (8, 16, 32))
    widths = [tensor.shape[2] for tensor in contract.outputs if tensor.shape[:2] == [1, cells] and tensor.scale]
    needs = {
        "an input of raw pixels": how.folded
        and picture.layout == "NHWC"
        and math.isclose((picture.scale or 0) * how.divisor, 1, rel_tol=1e-5)
        and picture.zero_point == -128,
        "quantized boxes and class logits that differ in shape": len(widths) == len(contract.outputs) == 2
        and widths[0] == _BOX_CHANNELS
        and widths[1] not in (1, _BOX_CHANNELS),
    }
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise StageError(
            f"Frigate needs {' and '.join(unmet)}, which this file does not have. Remove quant.rules, and any head "
            "patch in plugins."
        )


class Frigate(Consumer):
    default_targets = ("edgetpu",)
    loads = ("edgetpu", "tflite_int8")
    usage = "In Frigate: merge frigate.yaml into its config. Its first line says which files to copy, and where."
    check_source = check_source

    def configure(self, recipe: Recipe) -> None:
        quant = recipe.quant
        if recipe.model.kind != "ultralytics":
            raise refusal(recipe, f"decodes YOLO heads only, not model={recipe.model.kind}. Use model=ultralytics.")
        if recipe.head not in ("auto", "raw") or recipe.per_stride:
            raise refusal(
                recipe,
                "needs raw boxes and class logits, each in one tensor, and chooses that head itself. Remove head and "
                "per_stride from the recipe.",
            )
        if quant.io == "float32" or quant.float_tail:
            raise refusal(recipe, "needs integer inputs and outputs. Drop quant.io=float32 and quant.float_tail.")
        if quant.io == "uint8":
            raise refusal(
                recipe, "cannot read uint8 outputs, because Frigate's arithmetic overflows on them. Use quant.io=int8."
            )
        if "edgetpu" in (recipe.targets or []) and recipe.section(EdgeTpu).segments > 1:
            raise refusal(recipe, "runs one file on one Coral. Drop edgetpu.segments.")
        scale = 1 / (recipe.input.divisor or 255)
        if quant.input_zero_point or not math.isclose(quant.input_scale or scale, scale, rel_tol=1e-4):
            raise refusal(
                recipe,
                "feeds raw pixels and ignores the input scale, so edgebake sets that itself. Remove quant.input_scale "
                "and quant.input_zero_point.",
            )
        quant.input_scale, recipe.input.fold_normalization = scale, True

    def packaging(self, pipeline: Pipeline, built: Built) -> Stage:
        """A build's files share one config, which names the best of them."""
        best = next(target for target in self.loads if target in (pipeline.recipe.targets or []))
        return package(built.file if built.file == find_target(best).plan(pipeline).file else None)

    def head(self, recipe: Recipe, target: str) -> Head:
        # It takes a tensor of 64 channels for the boxes, and one of 1 channel for a best score.
        return Head(
            HeadForm.raw, "Frigate decodes box bins and class logits itself", required=True, avoid_classes=(1, 64)
        )


CONSUMER = Frigate()
