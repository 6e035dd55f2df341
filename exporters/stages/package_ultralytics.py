"""Adds the metadata that ultralytics.YOLO reads, and checks the file against what it assumes."""

import json
import shutil
from typing import Any

import yaml

from edgebake.contract import Contract
from edgebake.errors import StageError
from edgebake.job import Job
from edgebake.tflite.attachments import attach


def package(job: Job) -> None:
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    contract, kind = Contract.read(job.out / "contract.json"), job.params["format"]
    _check(contract, kind)
    metadata = _metadata(contract)
    if kind == "onnx":
        import onnx

        model = onnx.load(job.out / "model.onnx")
        own = {entry.key: entry.value for entry in model.metadata_props}
        onnx.helper.set_model_props(model, own | {key: str(value) for key, value in metadata.items()})
        onnx.save(model, job.out / "model.onnx")
    elif kind in ("saved_model", "pb"):
        folder = job.out / ("saved_model" if kind == "saved_model" else "beside")
        folder.mkdir(exist_ok=True)
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata, sort_keys=False))
    else:
        # JSON turns the class numbers into strings, which Ultralytics turns back.
        attach(job.out / "model.tflite", {"metadata.json": json.dumps(metadata)})


def _metadata(contract: Contract) -> dict[str, Any]:
    head, how = contract.decoder or {}, contract.preprocessing
    assert how and contract.labels
    return {
        "description": "Exported by edgebake",
        "task": contract.task,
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
        raise StageError(f"Ultralytics needs {' and '.join(unmet)}. Drop the head patches in plugins=.")
