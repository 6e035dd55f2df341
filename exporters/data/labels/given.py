"""Labels that a Dataset gave with its samples. They were not asked for, so ones that do not fit fail nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...records.contract import Contract, Role, Task
from ...records.errors import InputError
from ..arrays import LABEL_KEYS
from ..batches import Label
from ..picture_batches import BATCH_AXES, batch_size
from .label_arrays import to_classes
from .mask_files import to_class_map
from .truth import Objects, Truth


def given_truth(labels: Sequence[Label], contract: Contract) -> tuple[Truth | None, list[str]]:
    """The truth if there is any, and notes for the user."""
    try:
        truth = [_truth(label, contract) if label else None for label in labels]
    except InputError as error:
        return None, [f"The data set's labels are not used for the task {contract.task}: {error}"]
    values = [array for label in labels for array in label.values()]
    if contract.task == Task.signal and values and all((array == np.rint(array)).all() for array in values):
        return None, [
            "The data set's labels are whole numbers, so they are not used to score a model whose task is signal. If "
            "they are classes, set model.task=classify. Otherwise score them with eval.metrics."
        ]
    return Truth(truth) if any(labels) else None, []


def _truth(label: Label, contract: Contract) -> Any:
    first = contract.source_outputs[contract.results[0]]
    if contract.task == Task.detect and "boxes" in label and "labels" in label:
        corners = label["boxes"].reshape(-1, 4).astype(np.float64)
        boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        crowd = label.get("iscrowd", np.zeros(len(boxes))).ravel().astype(bool)
        return Objects(label["labels"].ravel().astype(np.int64), boxes, boxes[:, 2] * boxes[:, 3], crowd)
    values = next((label[key] for key in ("output_0", *LABEL_KEYS) if key in label), None)
    if values is None or contract.task not in (Task.classify, Task.semantic, Task.signal, Task.regress, Task.embed):
        raise InputError(f"they hold {', '.join(label)}, which edgebake cannot use for this task.")
    is_counted = first.role != Role.classes and (contract.decoder or {}).get("name") == contract.task
    count = len(contract.labels or ()) or (first.class_count if is_counted else None)
    if contract.task == Task.classify or (contract.task == Task.embed and values.size == 1):
        return to_classes(values, "a label", count, contract.class_rows)
    wanted = list(first.shape)
    if batch_size(contract) > 1:
        wanted[(contract.decoder or {})[BATCH_AXES][0]] //= batch_size(contract)
    if contract.task == Task.semantic:
        wanted = contract.preprocessing.size if contract.preprocessing else [*np.squeeze(values).shape[-2:]]
    if [side for side in values.shape if side != 1] != [side for side in wanted if side != 1]:
        raise InputError(f"a label has the shape {list(values.shape)}, but the model's output needs {wanted}.")
    if contract.task == Task.semantic:
        return to_class_map(values.reshape(wanted), "a label", contract.labels, count)
    return {"output_0": values}
