"""If, Loop and Scan, written out wherever they can be. Keyword arguments are ONNX's attributes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .arithmetic import minimum, select
from .movement import stack, unstack
from .subgraphs import while_loop
from .tensors import Item, LaidOut, NotConstant, as_tensor, constant

MOST_TURNS = 256

Body = Callable[[Sequence[Item]], list[Item]]  # appends the ops of a graph, given its inputs


@dataclass(frozen=True, eq=False, kw_only=True)
class _Chosen(LaidOut):
    """The result of an If whose condition is computed, with what it is in each case."""

    condition: LaidOut
    cases: dict[bool, LaidOut]


def _if(condition: LaidOut, *, then_branch: Body, else_branch: Body) -> Sequence[Item]:
    if condition.is_constant:
        return (then_branch if condition.constant.item() else else_branch)([])
    pairs = list(zip(map(as_tensor, then_branch([])), map(as_tensor, else_branch([])), strict=True))
    if any(one.shape != other.shape for one, other in pairs):
        raise NotConstant([condition])
    return [_chosen(condition, one, other) for one, other in pairs]


def _chosen(condition: LaidOut, one: LaidOut, other: LaidOut) -> LaidOut:
    if one is other or (one.is_constant and other.is_constant and np.array_equal(one.constant, other.constant)):
        return one
    y = select(condition.reshaped([]), one, other)
    return _Chosen(y.data, y.order, condition=condition, cases={True: one, False: other})


def _check_length(turns: int) -> None:
    if not 0 < turns <= MOST_TURNS:
        raise NotImplementedError(f"loops are unrolled, so they must have from 1 to {MOST_TURNS} iterations")


def _is_false(x: LaidOut) -> bool:
    return x.is_constant and not x.constant.item()


def _loop(limit: LaidOut | None, condition: LaidOut | None, *carried: Item, body: Body) -> Sequence[Item]:
    """Writes out every turn that the loop may take. Where the data stop it early, the later turns are not selected.

    Each turn starts from the state of a loop that has gone on, so that a counter stays constant and ends the writing.
    """
    state, results, rows = list(carried), list(carried), list[list[LaidOut]]()
    going, running = condition or constant(True, bool), None  # `running` is set once the data have a say
    while not (_is_false(going) or (limit and limit.is_constant and len(rows) >= limit.constant.item())):
        if len(rows) == MOST_TURNS and not rows[0]:
            return _as_while(limit, condition, carried, body)
        _check_length(len(rows) + 1)
        for test in [going, *([limit > len(rows)] if limit and not limit.is_constant else [])]:
            if not test.is_constant:
                running = running & test.reshaped([]) if running else test.reshaped([])
        goes_on, *given = body([constant(len(rows), np.int64), constant(True, bool), *state])
        state, going = given[: len(state)], as_tensor(goes_on) if condition else going
        rows.append(list(map(as_tensor, given[len(state) :])))
        if running and (rows[0] or not _have_same_shapes(state, results)):
            raise NotConstant([limit, condition, *carried])
        results = [_kept(running, *pair) for pair in zip(state, results, strict=True)] if running else state
        state = _if_it_goes_on(going, state)
    _check_length(len(rows))
    return [*results, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _have_same_shapes(items: Sequence[Item], others: Sequence[Item]) -> bool:
    pairs = zip(items, others, strict=True)
    return all(isinstance(a, LaidOut) and isinstance(b, LaidOut) and a.shape == b.shape for a, b in pairs)


def _kept(running: LaidOut, new: Item, old: Item) -> LaidOut:
    return _chosen(running, as_tensor(new), as_tensor(old))


def _if_it_goes_on(going: LaidOut, state: list[Item]) -> list[Item]:
    """The state for the next turn. A `break` is an If that stops the loop, so that turn follows its other branch."""
    if not isinstance(going, _Chosen) or not any(map(_is_false, going.cases.values())):
        return state
    case = _is_false(going.cases[False])
    taken = [x.cases[case] if isinstance(x, _Chosen) and x.condition is going.condition else x for x in state]
    return _if_it_goes_on(going.cases[case], taken)


def _as_while(limit: LaidOut | None, condition: LaidOut | None, carried: Sequence[Item], body: Body) -> list[LaidOut]:
    """A loop with no small bound, as a WHILE. That has float kernels only."""
    most = constant(np.iinfo(np.int32).max, np.int64)
    most = (minimum(limit.reshaped([]), most) if limit else most).cast(np.int32)

    def turn(now: list[LaidOut]) -> list[LaidOut]:
        count, most, going, *state = now
        goes_on, *following = map(as_tensor, body([count.cast(np.int64), constant(True, bool), *state]))
        if not _have_same_shapes(following, state):
            raise NotConstant([limit, condition, *carried])
        return [count + 1, most, goes_on.reshaped([]) if condition else going, *following]

    start = [constant(0, np.int32), most, (condition or constant(True, bool)).reshaped([]), *map(as_tensor, carried)]
    return while_loop(lambda now: (now[0] < now[1]) & now[2], turn, start)[3:]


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
