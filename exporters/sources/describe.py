"""The contract of a source model, from what the source knows and what the recipe says."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from ..config.sections import Input
from ..data.text import read_class_list
from ..engine.stage import Job
from ..planner.source import ModelSpec
from ..records.contract import Contract, Preprocessing, Task, Tensor
from ..records.errors import InputError, suggest
from ..records.files import plain

if TYPE_CHECKING:
    import numpy as np

_MANY_LOGITS = 10


def describe_inputs(inputs: list[Tensor], defaults: Mapping[str, object], settings: Input) -> Contract:
    """The outputs are added once the model has run."""
    first, layout = inputs[0], settings.layout
    axes = dict(zip(layout, first.shape, strict=False))
    if len(first.shape) != 4 or axes["n"] != 1 or axes["c"] not in (1, 3, 4):
        if settings.mean or settings.std:
            raise InputError(
                f"input.mean and input.std apply to pictures, but {first.name} has the shape {first.shape}, which is "
                f"not a picture in {layout.upper()}. Remove them, or set input.layout."
            )
        return Contract(inputs, [], [])
    size = [axes["h"], axes["w"]]
    if settings.size not in (None, size):
        raise InputError(
            f"input.size is {settings.size}, but {first.name} has the shape {first.shape}. Drop input.size."
        )
    chosen = {name: value for name, value in plain(settings).items() if value is not None}
    raw_pixels = {"divisor": 1.0} if first.dtype == "uint8" else {}
    chosen |= {"size": size, "channels": axes["c"]}
    how = msgspec.convert({**raw_pixels, **defaults, **chosen}, Preprocessing)
    for name in ("mean", "std"):
        values = getattr(how, name)
        if len(values) not in (1, how.channels):
            if name in chosen:
                raise InputError(f"input.{name} has {len(values)} values. Give 1, or {how.channels}: one per channel.")
            setattr(how, name, [sum(values) / len(values)])
    first.layout = layout.upper()
    return Contract(inputs, [], [], preprocessing=how)


def describe_outputs(contract: Contract, outputs: list[Tensor], task: str | None, job: Job) -> None:
    if not outputs:
        raise InputError("The model returns no tensor, so there is nothing to export. Check its forward method.")
    first = outputs[0].shape
    is_class_row = len(first) == 2 and first[0] == 1 and first[1] > 1 and "float" in outputs[0].dtype
    contract.outputs = contract.source_outputs = outputs
    contract.task = Task(task or ("classify" if is_class_row and len(outputs) == 1 else "signal"))
    contract.task_is_guess = not task and contract.task == "classify" and "labels" not in job.inputs
    if contract.task == "semantic" and (len(first) != 4 or contract.preprocessing is None):
        raise InputError(
            f"model.task=semantic needs a picture in and [1,classes,H,W] out, not {first}. Drop model.task."
        )
    contract.decoder = {"name": str(contract.task)}
    if "labels" in job.inputs:
        contract.labels = read_class_list(job.inputs["labels"])
        if contract.task == "classify" and is_class_row and len(contract.labels) != first[1]:
            raise InputError(
                f"{job.inputs['labels']} lists {len(contract.labels)} classes, but the model has {first[1]}. "
                "Correct model.labels."
            )


def drop_unused_preprocessing(contract: Contract, model: ModelSpec, job: Job) -> None:
    """How arrays were made is not known. Boxes and masks, though, can only be decoded with a picture's geometry."""
    if contract.preprocessing and model.prepared_inputs and contract.task in (Task.classify, Task.signal):
        contract.preprocessing = None
        if model.input.mean or model.input.std:
            job.warnings.append("input.mean and input.std were not used: arrays go to the model as they are.")


def mark_probabilities(contract: Contract, example: "np.ndarray") -> None:
    """A model that ends in a softmax or a sigmoid must not get another.

    Logits do not sum to 1 by chance, nor do many of them all lie between 0 and 1.
    """
    if contract.task not in (Task.classify, Task.semantic) or example.min() < 0 or example.max() > 1 + 1e-6:
        return
    if example.size >= _MANY_LOGITS or abs(example.sum(dtype=float) - 1) < 1e-4:
        contract.decoder = {"name": str(contract.task), "probabilities": True}
        contract.task_is_guess &= bool(abs(example.sum(dtype=float) - 1) >= 1e-4)


def tie_state(contract: Contract, state: dict[str, str]) -> None:
    inputs, outputs = ({tensor.name: tensor for tensor in side} for side in (contract.inputs, contract.source_outputs))
    for name, fed_by in state.items():
        for given, known, side in ((name, inputs, "input"), (fed_by, outputs, "output")):
            if given not in known:
                raise InputError(
                    f"model.state={{INPUT:OUTPUT}}: the model has no {side} '{given}'. {suggest(given, known)}"
                )
        forms = [f"{tensor.dtype} {tensor.shape}" for tensor in (inputs[name], outputs[fed_by])]
        if forms[0] != forms[1]:
            raise InputError(
                f"model.state: {name} is {forms[0]}, so {fed_by}, {forms[1]}, cannot feed it. Tie another."
            )
    if state and len(state) == len(inputs):
        raise InputError("model.state ties every input, so no data would reach the model. Leave one free.")
    contract.state = state
