"""Decides whether and how an earlier artifact can take today's samples, and how its outputs are read."""

from dataclasses import replace

from ....data.picture_batches import batch_size, with_one_picture
from ....records.contract import Contract, Preprocessing, Task, Tensor


def as_source(contract: Contract) -> Contract:
    """Returns what preparing samples needs of an artifact's contract, in the source model's layout and types."""
    inputs = [
        Tensor(t.name, t.source_shape, "float32" if t.scale else t.dtype, _source_layout(t)) for t in contract.inputs
    ]
    how = contract.preprocessing and replace(contract.preprocessing, folded=False)
    return Contract(inputs, [], [], preprocessing=how, state=contract.state, text=contract.text, audio=contract.audio)


def _source_layout(tensor: Tensor) -> str | None:
    if not tensor.layout or not tensor.permutation:
        return tensor.layout
    return "".join(tensor.layout[tensor.permutation.index(axis)] for axis in range(len(tensor.permutation)))


def other_preprocessing(old: Contract, today: Contract) -> tuple[Preprocessing, Preprocessing] | None:
    """Returns both models' preprocessing, if both have one and they differ."""
    before, now = as_source(old).preprocessing, as_source(today).preprocessing
    return (before, now) if before and now and before != now else None


def input_positions(old: Contract, today: Contract) -> dict[str, int] | None:
    """Returns where each input of the baseline stands in today's samples, or None if they lack one.

    Inputs are matched by name, or else by position. A state that has no match starts from zeros.
    """
    if old.preprocessing and today.preprocessing:  # a sample is then one picture, whatever the batch of each
        old, today = with_one_picture(old), with_one_picture(today)
    elif batch_size(old) > 1 or batch_size(today) > 1:  # the samples of one are pictures, and of the other batches
        return None
    names = [tensor.name for tensor in today.inputs]
    free, offered = ([t.name for t in own.inputs if t.name not in own.state] for own in (old, today))
    if set(free) <= set(offered):
        found = {tensor.name: names.index(tensor.name) for tensor in old.inputs if tensor.name in names}
    elif len(free) == len(offered):
        found = {name: names.index(other) for name, other in zip(free, offered, strict=True)}
    else:
        return None
    both = other_preprocessing(old, today)
    is_convertible = bool(both and (both[0].size, both[0].channels) == (both[1].size, both[1].channels))
    fitting = {
        tensor.name: found[tensor.name]
        for number, tensor in enumerate(old.inputs)
        if tensor.name in found
        and (tensor.source_shape == today.inputs[found[tensor.name]].source_shape or (is_convertible and not number))
    }
    return fitting if set(free) <= fitting.keys() else None


def has_own_decoder(contract: Contract) -> bool:
    return "function" in (contract.decoder or {})


def reading_of(old: Contract, today: Contract, knows_decoder: bool) -> Contract | None:
    """Returns the contract by which the baseline's outputs become predictions of today's task, or None if none does.

    `knows_decoder` says that the user's own recipe names a decoder. One that only a manifest names is never run.
    """
    is_undescribed = old.task == Task.classify and not old.source_outputs[old.results[0]].role  # by edgebake 0.1.0
    shapes = [[tensor.shape for tensor in own.source_outputs] for own in (old, today)]
    is_readable = old.task == today.task and (knows_decoder or not has_own_decoder(old))
    if is_readable and not (is_undescribed and shapes[0] == shapes[1]):
        return replace(old, task_is_guess=today.task_is_guess)
    if shapes[0] != shapes[1] or (has_own_decoder(today) and not knows_decoder):
        return None
    return replace(today, preprocessing=old.preprocessing or today.preprocessing)
