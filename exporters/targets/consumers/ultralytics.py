"""ultralytics.YOLO(file)."""

import json
import shutil

import yaml

from ...compiler.tflite.attachments import attach
from ...config.schema import Recipe
from ...engine.stage import Job, stage
from ...inference.formats import LITERT
from ...planner.consumer import Consumer, refusal
from ...planner.heads import Head
from ...planner.target import find_target
from ...records.contract import Contract, HeadForm
from ...records.errors import InputError, StageError

_IN_PIXELS = ("onnx", "saved_model", "pb")


@stage("artifact", "contract.json", tools=LITERT)
def package(job: Job, kind: str) -> None:
    """Adds the metadata that it reads, and checks the file against what it assumes."""
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    contract = Contract.read(job.out / "contract.json")
    _check(contract, kind)
    metadata = describe(contract)
    if kind == "onnx":
        import onnx

        model = onnx.load(job.out / "model.onnx")
        own = {entry.key: entry.value for entry in model.metadata_props}
        onnx.helper.set_model_props(model, own | {key: str(value) for key, value in metadata.items()})
        onnx.save(model, job.out / "model.onnx")
    elif kind in ("saved_model", "pb"):
        folder = job.out / ("saved_model" if kind == "saved_model" else "beside")
        folder.mkdir(exist_ok=True)
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False), "utf-8", newline="\n")
    else:
        # JSON turns the class numbers into strings, which Ultralytics turns back.
        attach(job.out / "model.tflite", {"metadata.json": json.dumps(metadata)})


def describe(contract: Contract) -> dict[str, object]:
    head, how = contract.decoder or {}, contract.preprocessing
    assert how and contract.labels
    return {
        "description": "Exported by edgebake",
        "task": str(contract.task),
        "stride": max(head.get("strides", [1])),
        "batch": 1,
        "imgsz": how.size,
        "channels": how.channels,
        "names": dict(enumerate(contract.labels)),
        "end2end": bool(head.get("top_k")),
        "args": {"batch": 1, "nms": False, "dynamic": False},
        **({"kpt_shape": head["keypoints"]} if head.get("keypoints") else {}),
    }


def _check(contract: Contract, kind: str) -> None:
    if (contract.decoder or {}).get("name") == "ranked_queries":
        raise InputError("consumer=ultralytics packages YOLO models, and this is an RT-DETR. Use consumer=generic.")
    if kind == "edgetpu" and ((contract.decoder or {}).get("keypoints") or [3])[-1] == 2:
        raise InputError(
            "For an Edge TPU file, Ultralytics assumes that every keypoint has a visibility value. This model's have "
            "none, so they would be misplaced. Use consumer=generic with its infer.py, or targets=[tflite_int8]."
        )
    (picture,), is_tflite = contract.inputs, kind in ("tflite", "edgetpu")
    needs = {
        "a float32 or int8 input": picture.dtype in ("float32", "int8"),
        "a channel-last input": kind == "onnx" or picture.layout == "NHWC",
        "the input x:0": kind != "pb" or picture.node == "x:0",
        "the original's outputs": [t.source_shape for t in contract.outputs]
        == [t.shape for t in contract.source_outputs],
        "0..1 coordinates" if is_tflite else "pixel coordinates": contract.coordinates
        in (None, "normalized" if is_tflite else "pixels"),
    }
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise StageError(
            f"Ultralytics needs {' and '.join(unmet)}, which this file does not have. Remove any head patch in plugins."
        )


class Ultralytics(Consumer):
    usage = "In Ultralytics: yolo predict model={file} source=photo.jpg"
    frozen_input_names = ("x",)
    loads = (*_IN_PIXELS, "tflite_fp32", "tflite_fp16", "tflite_dynamic", "tflite_int8", "tflite_int16x8", "edgetpu")
    package = package

    def configure(self, recipe: Recipe) -> None:
        if recipe.model.kind != "ultralytics":
            raise refusal(recipe, f"decodes YOLO heads only, not model={recipe.model.kind}. Use consumer=generic.")
        if recipe.quant.io == "uint8":
            raise refusal(recipe, "cannot feed a uint8 input. Use quant.io=int8 or quant.io=float32.")
        if recipe.input.mean or recipe.input.std:
            recipe.input.fold_normalization = True
        if recipe.input.bgr or recipe.input.divisor not in (None, 255):
            raise refusal(recipe, "feeds RGB in 0..1. Drop input.bgr and input.divisor.")
        for target in set(self.loads).intersection(recipe.targets or []):
            if recipe.head not in ("auto", form := _form(target)):
                raise refusal(recipe, f"reads {target} only with head={form}, not head={recipe.head}. Use head=auto.")
        if recipe.quant.float_tail is None and not any(find_target(name).is_npu for name in recipe.targets or []):
            recipe.quant.float_tail = True

    def head(self, recipe: Recipe, target: str) -> Head:
        unit = "pixels from ONNX and TensorFlow" if target in _IN_PIXELS else "0..1 coordinates from TFLite"
        return Head(_form(target), f"Ultralytics expects {unit}")


def _form(target: str) -> HeadForm:
    return HeadForm.original if target in _IN_PIXELS else HeadForm.normalized


CONSUMER = Ultralytics()
