"""RNN, GRU and LSTM, from dense layers and activations. Keyword arguments are ONNX's attributes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...ir import ops
from .activations import OPS as FUNCTIONS
from .arithmetic import clamp, select
from .indexing import reversed_within
from .movement import concat, filled, stack, unstack
from .products import matmul
from .subgraphs import repeat
from .tensors import LaidOut, Step, constant, emit

LONGEST_UNROLLED = 128  # steps. A longer sequence becomes a loop, which integer kernels and NPUs cannot take.

# Each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., LaidOut], tuple[float, ...]]] = {
    **{name.lower(): (FUNCTIONS[name], ()) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (FUNCTIONS["Elu"], (1,)),
    "hardsigmoid": (FUNCTIONS["HardSigmoid"], (0.2, 0.5)),
    "leakyrelu": (FUNCTIONS["LeakyRelu"], (0.01,)),
    "scaledtanh": (lambda x, alpha, beta: FUNCTIONS["Tanh"](x * beta) * alpha, (1, 1)),
    "thresholdedrelu": (lambda x, alpha: select(x > alpha, x, 0), (1,)),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's share of the gates and the state, and gives the next state."""

    recurrence: LaidOut  # [gates * width, width]
    bias: LaidOut  # of the recurrence, where it cannot be added to the input's
    peepholes: list[LaidOut]
    activations: list[Callable[[LaidOut], LaidOut]]
    clip: float | None

    def _gate(self, index: int, x: LaidOut) -> LaidOut:
        return self.activations[index](x if self.clip is None else clamp(x, -self.clip, self.clip))

    def rnn(self, given: LaidOut, hidden: LaidOut) -> list[LaidOut]:
        return [self._gate(0, given + _dense(hidden, self.recurrence))]

    def gru(self, given: LaidOut, hidden: LaidOut, linear_before_reset: int = 0) -> list[LaidOut]:
        width = hidden.shape[1]
        first, last = slice(2 * width), slice(2 * width, None)
        gates = self._gate(0, given.sliced({1: first}) + _dense(hidden, self.recurrence.sliced({0: first})))
        (update, reset), weights = _columns(gates, 2), self.recurrence.sliced({0: last})
        if linear_before_reset:
            recalled = reset * (_dense(hidden, weights) + self.bias)
        else:
            recalled = _dense(reset * hidden, weights) + self.bias
        candidate = self._gate(1, given.sliced({1: last}) + recalled)
        return [candidate + update * (hidden - candidate)]

    def lstm(self, given: LaidOut, hidden: LaidOut, memory: LaidOut, input_forget: int = 0) -> list[LaidOut]:
        write, read, keep, candidate = _columns(given + _dense(hidden, self.recurrence), 4)

        def gate(x: LaidOut, index: int, seen: LaidOut) -> LaidOut:
            return self._gate(0, x + seen * self.peepholes[index] if self.peepholes else x)

        write = gate(write, 0, memory)
        memory = (1 - write if input_forget else gate(keep, 2, memory)) * memory + write * self._gate(1, candidate)
        return [gate(read, 1, memory) * self.activations[2](memory), memory]


def _dense(x: LaidOut, weights: LaidOut) -> LaidOut:
    return matmul(x, weights.transposed([1, 0]))


def _columns(x: LaidOut, count: int) -> list[LaidOut]:
    width = x.shape[1] // count
    return [x.sliced({1: slice(index * width, (index + 1) * width)}) for index in range(count)]


def _activations(
    names: Sequence[bytes], alphas: Sequence[float], betas: Sequence[float]
) -> list[Callable[..., LaidOut]]:
    chosen: list[Callable[..., LaidOut]] = []
    given = [iter(alphas), iter(betas)]
    for name in names:
        function, defaults = _ACTIVATIONS[name.decode().lower()]
        values = [next(source, default) for source, default in zip(given, defaults, strict=False)]
        chosen.append(functools.partial(function, **dict(zip(("alpha", "beta"), values, strict=False))))
    return chosen


def _run(
    step: Callable[..., list[LaidOut]], given: LaidOut, state: list[LaidOut], lengths: LaidOut | None
) -> list[LaidOut]:
    """The outputs and the last state, for [steps, batch, gates]. Past its length, a sequence idles and gives zeros."""
    count = given.shape[0]

    def advance(time: LaidOut, now: LaidOut, state: list[LaidOut]) -> list[LaidOut]:
        following = step(now, *state)
        if not lengths:
            return [following[0], *following]
        is_running = (time < lengths).with_unit_axis(1)
        return [
            select(is_running, new, old)
            for new, old in zip([following[0], *following], [constant(0), *state], strict=True)
        ]

    if count <= LONGEST_UNROLLED:
        outputs = []
        for time in range(count):
            output, *state = advance(constant(time, np.int32), given.at(0, time), state)
            outputs.append(output)
        return [concat(*outputs, axis=0).reshaped([count, *state[0].shape]), *state]

    table = given.read()

    def turn(time: LaidOut, carried: list[LaidOut]) -> list[LaidOut]:
        output, *following = advance(time, emit(ops.Gather([table, time.value])), carried[1:])
        return [concat(carried[0].sliced({0: slice(1, None)}), output.with_unit_axis(0), axis=0), *following]

    return repeat(count, turn, [constant(np.zeros([count, *state[0].shape])), *state])


def _layer(step: Callable[..., list[LaidOut]], usual: list[bytes]) -> Callable[..., list[LaidOut]]:
    def layer(
        x: LaidOut,
        weights: LaidOut,
        recurrence: LaidOut,
        biases: LaidOut | None = None,
        lengths: LaidOut | None = None,
        hidden: LaidOut | None = None,
        memory: LaidOut | None = None,
        peepholes: LaidOut | None = None,
        *,
        activations: Sequence[bytes] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        clip: float | None = None,
        direction: bytes = b"forward",
        hidden_size: int = 0,
        layout: int = 0,
        **variant: int,
    ) -> list[LaidOut]:
        swap = [1, 0, 2] if layout else [0, 1, 2]
        x, (directions, gates, width) = x.transposed(swap), recurrence.shape
        count, batch, _ = x.shape
        if lengths and lengths.is_constant and np.all(lengths.constant == count):
            lengths = None
        functions = _activations(activations or usual * directions, activation_alpha, activation_beta)
        starts = [hidden, memory][: 2 if step is _Cell.lstm else 1]
        zeros = filled([directions, batch, width], 0)
        states = [unstack(start.transposed(swap) if start else zeros, 0) for start in starts]
        results = []
        for side in range(directions):
            own, recurrent = unstack(
                biases.at(0, side).reshaped([2, gates]) if biases else constant(np.zeros((2, gates))), 0
            )
            is_apart = (np.arange(gates) >= 2 * width) & (step is _Cell.gru)
            cell = _Cell(
                recurrence.at(0, side),
                recurrent.sliced({0: slice(-width, None)}),
                unstack(peepholes.at(0, side).reshaped([3, width]), 0) if peepholes else [],
                functions[side * len(usual) :],
                clip,
            )
            is_backward = side == 1 or direction == b"reverse"
            frames = (_backwards(x, lengths) if is_backward else x).reshaped([count * batch, x.shape[2]])
            given = (_dense(frames, weights.at(0, side)) + (own + recurrent * ~is_apart)).reshaped(
                [count, batch, gates]
            )
            state = [parts[side] for parts in states]
            sequence, *state = _run(functools.partial(step, cell, **variant), given, state, lengths)
            results.append([_backwards(sequence, lengths) if is_backward else sequence, *state])
        sequences, *ends = zip(*results, strict=True)
        y = stack(sequences, 1)
        return [y.transposed([2, 0, 1, 3]) if layout else y, *(stack(end, 0).transposed(swap) for end in ends)]

    return layer


def _backwards(x: LaidOut, lengths: LaidOut | None) -> LaidOut:
    return reversed_within(x, lengths) if lengths else x.sliced({0: slice(None, None, -1)})


OPS: dict[str, Step] = {
    "GRU": _layer(_Cell.gru, [b"Sigmoid", b"Tanh"]),
    "LSTM": _layer(_Cell.lstm, [b"Sigmoid", b"Tanh", b"Tanh"]),
    "RNN": _layer(_Cell.rnn, [b"Tanh"]),
}
