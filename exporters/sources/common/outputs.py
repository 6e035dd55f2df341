"""Adds a model's outputs to its contract: their roles, the task, the class names and the decoder."""

from typing import TYPE_CHECKING

import numpy as np

from ...data.picture_batches import BATCH_AXES, batch_size
from ...data.text import read_class_list
from ...engine.stage import Job
from ...planner.source import ModelSpec
from ...records.contract import Contract, Role, Task, Tensor
from ...records.errors import InputError, suggest
from .batch_axes import find_batch_axes
from .class_names import require_one_name_each
from .roles import decide_task, read_roles, state_roles

if TYPE_CHECKING:
    from .last_ops import LastOps


def describe_outputs(
    contract: Contract,
    example: dict[str, np.ndarray],
    last_ops: "LastOps | None",
    task: str | None,
    model: ModelSpec,
    job: Job,
) -> None:
    """`example` holds the outputs for one sample, by name. The contract has the model's own class names, if any."""
    if not example:
        raise InputError("The model returns no tensor, so there is nothing to export. Check its forward method.")
    outputs = [Tensor(name, list(array.shape), array.dtype.name) for name, array in example.items()]
    contract.outputs = contract.source_outputs = outputs
    decoder = model.settings["decoder"]
    if "labels" in job.inputs:
        contract.labels = read_class_list(job.inputs["labels"])
    _tie_state(contract, model.settings["state"])
    read_roles(outputs, list(example.values()), last_ops, model.input.layout == "nhwc")
    state_roles(contract, {name: Role(role) for name, role in model.settings["roles"].items()})
    if batch_size(contract) > 1 and model.prepared_inputs and not (model.input.states_scaling or decoder):
        contract.preprocessing = contract.inputs[0].layout = None  # each row of the user's arrays is a whole batch
    if batch_size(contract) > 1:
        _decide_for_each_picture(contract, example, None if decoder else task)
    else:
        decide_task(contract, None if decoder else task)
    if last_ops and contract.decoder and contract.task in (Task.classify, Task.semantic):
        name = outputs[contract.results[0]].name
        if grid := last_ops.grid(name):  # the original gives its scores as integers
            contract.decoder |= {"grid": grid, "probabilities": bool(last_ops.facts(name).is_probability.all())}
    if not decoder:
        require_one_name_each(contract, str(job.inputs.get("labels", "The model's own metadata")))


def _decide_for_each_picture(contract: Contract, example: dict[str, np.ndarray], task: str | None) -> None:
    """Decides the task by the shapes that one picture's outputs have."""
    axes = find_batch_axes(contract, example)
    for tensor, axis in zip(contract.source_outputs, axes, strict=True):
        tensor.shape[axis] //= batch_size(contract)
        if tensor.channel_axis == axis and tensor.shape[axis] == 1:
            tensor.channel_axis = None
    decide_task(contract, task)
    for tensor, array in zip(contract.source_outputs, example.values(), strict=True):
        tensor.shape = list(array.shape)
    contract.decoder = (contract.decoder or {}) | {BATCH_AXES: axes}


def _tie_state(contract: Contract, state: dict[str, str]) -> None:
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
                f"model.state: the output {fed_by} is {forms[1]}, so it cannot feed the input {name}, which is "
                f"{forms[0]}. Pair each state input with the output of the same type and shape."
            )
    if state and len(state) == len(inputs):
        raise InputError(
            "model.state feeds every input from an output, so no data would reach the model. Leave the inputs that "
            "take data out of it."
        )
    contract.state = state
