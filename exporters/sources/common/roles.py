"""Decides, once, what each output of a model is. The contract keeps that for `predict`, the verdict and the search."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...records.contract import Contract, Group, Role, Task, Tensor
from ...records.errors import InputError, suggest

if TYPE_CHECKING:
    from .last_ops import Facts, LastOps

_MOST_PARTS = 16
_VALUE, _PROBABILITY, _INDEX = range(3)
_GROUPS = {_VALUE: ("channels", "value"), _PROBABILITY: ("scores", "probability"), _INDEX: ("classes", "index")}
# What a task's output is, where the graph ends in nothing that tells.
_ROLE_BY_TASK = {
    Task.classify: Role.logits,
    Task.semantic: Role.logits,
    Task.embed: Role.embedding,
    Task.regress: Role.values,
}


def read_roles(
    outputs: list[Tensor], example: Sequence[np.ndarray], last_ops: "LastOps | None", is_channel_last: bool
) -> None:
    """Fills in what the graph shows. Without `last_ops`, the model's library has said what its task is."""
    for tensor, values in zip(outputs, example, strict=True):
        usual = 1 if values.ndim == 4 and not is_channel_last else values.ndim - 1
        tensor.channel_axis = usual if values.ndim and values.shape[usual] > 1 else None
        if last_ops:
            tensor.unordered_axis = last_ops.ranked_axis(tensor.name)
        if last_ops and values.size:
            _read_facts(tensor, last_ops.facts(tensor.name))
        # Some graphs spell a softmax out. No other values add up to 1 in every row.
        if (axis := _softmax_axis(values)) is not None and not tensor.groups and tensor.role != Role.classes:
            tensor.role, tensor.channel_axis, tensor.is_softmax = Role.probabilities, axis, True
        if tensor.channel_axis == tensor.unordered_axis:
            tensor.channel_axis = None


def _read_facts(tensor: Tensor, facts: "Facts") -> None:
    def everywhere(fact: np.ndarray) -> np.ndarray:
        return np.broadcast_to(fact, tensor.shape)

    kinds = everywhere(np.where(facts.is_index > 0.5, _INDEX, np.where(facts.is_probability, _PROBABILITY, _VALUE)))
    long = [axis for axis, side in enumerate(tensor.shape) if side > 1]
    if (places := everywhere(facts.place)).max() >= 0:
        tensor.channel_axis = next((axis for axis in reversed(long) if np.ptp(places, axis).max() < 0.25), None)
    parts = everywhere(facts.part)
    joined, mixed = ([axis for axis in long if np.ptp(fact, axis).any()] for fact in (parts, kinds))
    if len(mixed) == 1:
        tensor.channel_axis = mixed[0]
    elif len(long) == 1 and joined:
        tensor.channel_axis = joined[0]
    if not mixed:
        roles = {_PROBABILITY: Role.probabilities, _INDEX: Role.classes}
        is_quantized = kinds.flat[0] == _PROBABILITY and "float" not in tensor.dtype  # its 1 is 127 or 255
        tensor.role = None if is_quantized else roles.get(kinds.flat[0])
    if tensor.role == Role.classes:
        tensor.channel_axis = None
    if (axis := tensor.channel_axis) is None or len(mixed) > 1 or tensor.role:
        return
    first_row = tuple(slice(None) if other == axis else 0 for other in range(kinds.ndim))
    is_split = joined == [axis] and parts.max() < _MOST_PARTS
    keys = zip(kinds[first_row], parts[first_row] * is_split, strict=True)
    runs = [(kind, len([*run])) for (kind, _), run in itertools.groupby(keys)]
    if 1 < len(runs) <= _MOST_PARTS:
        for (kind, length), stop in zip(runs, itertools.accumulate(length for _, length in runs), strict=True):
            name = f"{_GROUPS[kind][0]}[{stop - length}:{stop}]"
            tensor.groups.append(Group(name, _GROUPS[kind][1], axis, [[stop - length, stop, 1]]))
    elif mixed:  # as x, y and a score for each of many points
        for kind in np.unique(kinds[first_row]):
            channels = np.flatnonzero(kinds[first_row] == kind).tolist()
            tensor.groups.append(Group(*_GROUPS[kind], axis, [[channel, channel + 1, 1] for channel in channels]))


def _softmax_axis(values: np.ndarray) -> int | None:
    if values.dtype.kind != "f" or not values.size or not values.min() >= 0:
        return None
    axes = (axis for axis in reversed(range(values.ndim)) if values.shape[axis] > 1)
    return next((axis for axis in axes if np.abs(values.sum(axis, np.float64) - 1).max() < 1e-4), None)


def state_roles(contract: Contract, stated: Mapping[str, Role]) -> None:
    """The recipe's `model.roles` override what was read."""
    outputs = {tensor.name: tensor for tensor in contract.source_outputs}
    for name, role in stated.items():
        if name not in outputs:
            raise InputError(f"model.roles: the model has no output '{name}'. {suggest(name, outputs)}")
        tensor = outputs[name]
        tensor.role, tensor.groups, tensor.is_softmax = role, [], tensor.is_softmax and role == Role.probabilities
        tensor.role_is_stated = True
        if role == Role.classes:
            tensor.channel_axis = None


def decide_task(contract: Contract, task: str | None) -> None:
    """Sets the task and its decoder, and with them the role of an output of which the graph shows none."""
    results = [contract.source_outputs[position] for position in contract.results]
    first = results[0]
    if task:
        contract.task = Task(task)
    elif len(contract.source_outputs) == 1:
        contract.task, contract.task_is_guess = _task_of(first, bool(contract.labels))
    if contract.task in (Task.classify, Task.semantic):
        _require_classes(contract.task, first)
    for tensor in results if contract.task == Task.regress else [first] * (not contract.task_is_guess):
        if task and not tensor.role_is_stated and contract.task in _ROLE_BY_TASK:
            # A sigmoid only bounds the values of a regression or an embedding.
            keeps_role = contract.task in (Task.classify, Task.semantic) or tensor.role == Role.classes
            tensor.role, tensor.role_is_stated = tensor.role if keeps_role else None, True
            tensor.is_softmax &= keeps_role
        tensor.role = tensor.role or _ROLE_BY_TASK.get(contract.task)
    contract.decoder = {"name": "signal" if contract.task in (Task.regress, Task.embed) else str(contract.task)}
    if contract.task in (Task.classify, Task.semantic) and first.role == Role.probabilities:
        contract.decoder["probabilities"] = True


def _task_of(output: Tensor, has_labels: bool) -> tuple[Task, bool]:
    """The task of a model with one output, and whether that is only a guess."""
    if output.role == Role.embedding:
        return Task.embed, False
    if output.role in (Role.values, Role.points):
        return Task.regress, False
    is_table = len(output.shape) == 2 and "float" in output.dtype and not output.groups
    if is_table and (output.is_softmax or output.role == Role.logits):
        return Task.classify, False
    if is_table and output.role in (None, Role.probabilities) and output.shape[0] == 1 < output.shape[1]:
        return Task.classify, not has_labels
    return Task.signal, False


def _require_classes(task: Task, output: Tensor) -> None:
    if output.role not in (None, Role.logits, Role.probabilities, Role.classes):
        raise InputError(
            f"model.task={task} reads classes from the output {output.name}, but that output's role is {output.role}. "
            "Correct model.task or model.roles."
        )
    long = [axis for axis, side in enumerate(output.shape) if side > 1]
    if task == Task.classify:
        # The last axis that has a choice holds the classes. The first axis of several is always the batch.
        choices = [axis for axis in long if axis or len(output.shape) == 1]
        if output.role != Role.classes and not output.is_softmax:
            output.channel_axis = choices[-1] if choices else None
        return
    sides = [axis for axis in long if axis != output.channel_axis]
    if len(sides) == 3 and len(output.shape) == 4 and output.role != Role.classes:  # its channels come from a reshape
        output.channel_axis = min((1, 3), key=output.shape.__getitem__)
        sides.remove(output.channel_axis)
    if len(sides) != 2 or 0 in sides:
        raise InputError(
            f"model.task=semantic needs an output such as [1,classes,H,W], but {output.name} is {output.shape}. Remove "
            "model.task, or turn that output into a map with your own model.decoder."
        )
