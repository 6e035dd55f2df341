"""model.decoder: a packaged decoder, fitted to the model's output, or the user's function, tried on it."""

from typing import Any

import numpy as np

from ...data.picture_batches import BATCH_AXES, outputs_by_picture
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...inference.decoding.own import as_prediction, task_of
from ...inference.decoding.tables import grid_cells
from ...records.contract import WITH_OBJECTNESS, Contract, Group, Task
from ...records.errors import InputError

_LETTERBOX = {"resize": "letterbox", "interpolation": "linear"}
# How each family feeds its models. The recipe's `input` overrides it.
PREPROCESSING: dict[str | None, dict[str, Any]] = {
    "yolov5": _LETTERBOX,
    "yolov8": _LETTERBOX,
    "yolox": _LETTERBOX | {"resize": "letterbox_top_left", "bgr": True, "divisor": 1.0},
}
_TABLES = {"yolov5": "[1,N,5+classes]", "yolov8": "[1,4+classes,N]", "yolox": "[1,N,5+classes]"}
_YOLOX_STRIDES = ([8, 16, 32], [8, 16, 32, 64])


def describe_decoder(contract: Contract, reference: str | None, example: list[np.ndarray], job: Job) -> None:
    """`example` holds the model's outputs for one sample."""
    if not reference:
        return
    if contract.coordinates:
        raise InputError("This detector comes with a decoder of its own. Drop model.decoder.")
    contract.task_is_guess = False
    of_batch = {key: value for key, value in (contract.decoder or {}).items() if key == BATCH_AXES}
    example = outputs_by_picture(example, contract)[0]
    if reference in _TABLES:
        _describe_table(contract, reference, example)
    else:
        _describe_function(contract, reference, example, job)
    contract.decoder = (contract.decoder or {}) | of_batch


def _describe_function(contract: Contract, reference: str, example: list[np.ndarray], job: Job) -> None:
    with UserCode(job) as code:
        function = code.function(reference, "decoder")
        with code.running("model.decoder"):
            returned = function([output.copy() for output in example])
            contract.task = Task(task_of(returned))
            as_prediction(returned, contract.task, contract.preprocessing.size if contract.preprocessing else None)
    contract.decoder = {"name": "function", "function": reference.rpartition(":")[2]}


def _describe_table(contract: Contract, name: str, example: list[np.ndarray]) -> None:
    table, how, remedy = (
        example[0],
        contract.preprocessing,
        "Check model.decoder, or write a decoder of your own and set model.decoder=file.py:function.",
    )
    axis, first_class = (1, 4) if name == "yolov8" else (2, 5)
    if not how or table.ndim != 3 or table.shape[0] != 1 or table.shape[axis] <= first_class:
        raise InputError(
            f"model.decoder={name} needs a model that takes a picture and returns {_TABLES[name]}, but this one "
            f"returns {list(table.shape)}. {remedy}"
        )
    rows = np.moveaxis(table[0], axis - 1, 1)
    if rows[:, 4:].min() < -1e-3 or rows[:, 4:].max() > 1 + 1e-3:
        raise InputError(
            f"model.decoder={name} reads the output as {_TABLES[name]}, but then its scores are not between 0 and 1. "
            f"The model may be of another YOLO family, or give masks or keypoints. {remedy}"
        )
    contract.task, contract.decoder = Task.detect, {"name": name, "iou": 0.7 if name == "yolov8" else 0.45}
    # Centres in pixels span the picture. Offsets from a cell, or fractions of the picture, are small.
    contract.coordinates = "pixels" if rows[:, :2].max() > min(how.size) / 2 else "grid"
    if contract.coordinates == "grid":
        fitting = [strides for strides in _YOLOX_STRIDES if len(grid_cells(how.size, strides)) == len(rows)]
        if name != "yolox" or not fitting:
            lacks = (
                f"its {len(rows)} rows do not match the grid cells of a {how.size} picture"
                if name == "yolox"
                else "its boxes are not in pixels"
            )
            raise InputError(f"model.decoder={name} does not fit this model: {lacks}. {remedy}")
        contract.decoder["grid_strides"] = fitting[0]
    if contract.labels and len(contract.labels) != (classes := rows.shape[1] - first_class):
        raise InputError(
            f"{len(contract.labels)} classes are named, but the model has {classes}. Set model.labels to a file with "
            "one name for each of the model's classes."
        )
    output = contract.source_outputs[0]
    output.role, output.channel_axis = None, axis
    output.groups = [
        Group("boxes", "coordinates", axis, [[0, 4, 1]]),
        Group("scores" if name == "yolov8" else WITH_OBJECTNESS, "probability", axis, [[4, rows.shape[1], 1]]),
    ]
