"""If, Loop and Scan, written out so that the graph has no control flow. Keyword arguments are ONNX's attributes."""

from collections.abc import Callable, Sequence

import numpy as np

from .arithmetic import select
from .movement import stack, unstack
from .tensors import Item, LaidOut, NotConstant, as_tensor, constant

MOST_TURNS = 256

Body = Callable[[Sequence[Item]], list[Item]]  # appends the ops of a graph, given its inputs


def _if(condition: LaidOut, *, then_branch: Body, else_branch: Body) -> Sequence[Item]:
    if condition.is_constant:
        return (then_branch if condition.constant.item() else else_branch)([])
    pairs = list(zip(map(as_tensor, then_branch([])), map(as_tensor, else_branch([])), strict=True))
    if any(one.shape != other.shape for one, other in pairs):
        raise NotConstant([condition])
    return [select(condition.reshaped([]), one, other) for one, other in pairs]


def _check_length(turns: int) -> None:
    if not 0 < turns <= MOST_TURNS:
        raise NotImplementedError(f"a loop is written out turn by turn, and must have from 1 to {MOST_TURNS}")


def _loop(limit: LaidOut | None, condition: LaidOut | None, *carried: Item, body: Body) -> list[Item]:
    state, rows = list(carried), list[list[LaidOut]]()
    going = condition or constant(True, bool)
    while (not limit or len(rows) < limit.constant.item()) and (not condition or going.constant.item()):
        _check_length(len(rows) + 1)
        goes_on, *results = body([constant(len(rows), np.int64), going, *state])
        going, state = as_tensor(goes_on), results[: len(state)]
        rows.append(list(map(as_tensor, results[len(state) :])))
    _check_length(len(rows))
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _scan(
    *operands: LaidOut,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[LaidOut]:
    def nth(values: Sequence[int], index: int) -> int:
        return values[index] if values else 0

    state, scanned = list(operands[:-num_scan_inputs]), operands[-num_scan_inputs:]
    if not all(operands):
        raise NotImplementedError("this is the Scan of opset 8. Export the model in a later opset")
    _check_length(scanned[0].shape[nth(scan_input_axes, 0)])
    columns = [
        unstack(x, nth(scan_input_axes, index))[:: -1 if nth(scan_input_directions, index) else 1]
        for index, x in enumerate(scanned)
    ]
    rows = []
    for items in zip(*columns, strict=True):
        results = list(map(as_tensor, body([*state, *items])))
        state = results[: len(state)]
        rows.append(results[len(state) :])
    return state + [
        stack(column[:: -1 if nth(scan_output_directions, index) else 1], nth(scan_output_axes, index))
        for index, column in enumerate(zip(*rows, strict=True))
    ]


OPS: dict[str, Callable[..., Sequence[Item]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
