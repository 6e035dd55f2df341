"""Adds a model's outputs to its contract: their roles, the task, the class names and the decoder."""

from typing import TYPE_CHECKING

import numpy as np

from ...data.text import read_class_list
from ...engine.stage import Job
from ...planner.source import ModelSpec
from ...records.contract import Contract, Role, Task, Tensor
from ...records.errors import InputError, suggest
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
    if "labels" in job.inputs:
        contract.labels = read_class_list(job.inputs["labels"])
    _tie_state(contract, model.settings["state"])
    read_roles(outputs, list(example.values()), last_ops, model.input.layout == "nhwc")
    state_roles(contract, {name: Role(role) for name, role in model.settings["roles"].items()})
    decide_task(contract, None if model.settings["decoder"] else task)
    if last_ops and contract.decoder and contract.task in (Task.classify, Task.semantic):
        name = outputs[contract.results[0]].name
        if grid := last_ops.grid(name):  # the original gives its scores as integers
            contract.decoder |= {"grid": grid, "probabilities": bool(last_ops.facts(name).is_probability.all())}
    if not model.settings["decoder"]:
        require_one_name_each(contract, str(job.inputs.get("labels", "The model's own metadata")))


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
                f"model.state: {name} is {forms[0]}, so {fed_by}, {forms[1]}, cannot feed it. Tie another."
            )
    if state and len(state) == len(inputs):
        raise InputError("model.state ties every input, so no data would reach the model. Leave one free.")
    contract.state = state
