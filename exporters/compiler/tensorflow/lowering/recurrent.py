"""RNN, GRU and LSTM, from dense layers and activations. Keyword arguments are ONNX's attributes."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .activations import FUNCTIONS
from .indexing import reversed_within
from .movement import stack, unstack
from .tensors import LaidOut

LONGEST_UNROLLED = 128  # steps. A longer sequence becomes a loop, which integer kernels and NPUs cannot take.

# Each activation, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    **{name.lower(): (FUNCTIONS[name], ()) for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (FUNCTIONS["Elu"], (1,)),
    "hardsigmoid": (FUNCTIONS["HardSigmoid"], (0.2, 0.5)),
    "leakyrelu": (FUNCTIONS["LeakyRelu"], (0.01,)),
    "scaledtanh": (lambda x, alpha, beta: tf.tanh(x * beta) * alpha, (1, 1)),
    "thresholdedrelu": (lambda x, alpha: tf.where(x > alpha, x, 0.0), (1,)),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. A step takes the input's share of the gates and the state, and gives the next state."""

    recurrence: Any  # [gates * width, width]
    bias: Any  # of the recurrence, where it cannot be added to the input's
    peepholes: Any
    activations: list[Callable[[Any], Any]]
    clip: float | None

    def _gate(self, index: int, x: Any) -> Any:
        return self.activations[index](x if self.clip is None else tf.clip_by_value(x, -self.clip, self.clip))

    def rnn(self, given: Any, hidden: Any) -> list[Any]:
        return [self._gate(0, given + _dense(hidden, self.recurrence))]

    def gru(self, given: Any, hidden: Any, linear_before_reset: int = 0) -> list[Any]:
        width = hidden.shape[1]
        gates = self._gate(0, given[:, : 2 * width] + _dense(hidden, self.recurrence[: 2 * width]))
        update, reset = _columns(gates, 2)
        if linear_before_reset:
            recalled = reset * (_dense(hidden, self.recurrence[2 * width :]) + self.bias)
        else:
            recalled = _dense(reset * hidden, self.recurrence[2 * width :]) + self.bias
        candidate = self._gate(1, given[:, 2 * width :] + recalled)
        return [candidate + update * (hidden - candidate)]

    def lstm(self, given: Any, hidden: Any, memory: Any, input_forget: int = 0) -> list[Any]:
        write, read, keep, candidate = _columns(given + _dense(hidden, self.recurrence), 4)

        def gate(x: Any, index: int, seen: Any) -> Any:
            return self._gate(0, x if self.peepholes is None else x + seen * self.peepholes[index])

        write = gate(write, 0, memory)
        memory = (1 - write if input_forget else gate(keep, 2, memory)) * memory + write * self._gate(1, candidate)
        return [gate(read, 1, memory) * self.activations[2](memory), memory]


def _dense(x: Any, weights: Any) -> Any:
    return tf.matmul(x, weights, transpose_b=True)


def _columns(x: Any, count: int) -> list[Any]:
    width = x.shape[1] // count
    return [x[:, index * width : (index + 1) * width] for index in range(count)]


def _activations(names: Sequence[bytes], alphas: Sequence[float], betas: Sequence[float]) -> list[Callable[..., Any]]:
    chosen: list[Callable[..., Any]] = []
    given = [iter(alphas), iter(betas)]
    for name in names:
        function, defaults = _ACTIVATIONS[name.decode().lower()]
        values = [next(source, default) for source, default in zip(given, defaults, strict=False)]
        chosen.append(functools.partial(function, **dict(zip(("alpha", "beta"), values, strict=False))))
    return chosen


def _run(step: Callable[..., list[Any]], given: Any, state: list[Any], lengths: Any) -> tuple[Any, list[Any]]:
    """`given` is [steps, batch, gates]. Past its length, a sequence keeps its state and gives zeros."""
    count = given.shape[0]

    def advance(time: Any, now: Any, state: list[Any]) -> tuple[Any, list[Any]]:
        following = step(now, *state)
        if lengths is None:
            return following[0], following
        is_running = tf.reshape(tf.less(time, lengths), [-1, 1])
        kept = [tf.where(is_running, new, old) for new, old in zip(following, state, strict=True)]
        return tf.where(is_running, following[0], 0.0), kept

    if count <= LONGEST_UNROLLED:
        outputs = []
        for time, now in enumerate(unstack(LaidOut.of(given), 0)):
            output, state = advance(time, now.tensor, state)
            outputs.append(output)
        return tf.reshape(tf.concat(outputs, 0), [count, *state[0].shape]), state

    def body(time: Any, outputs: Any, *state: Any) -> list[Any]:
        output, following = advance(time, tf.gather(given, time), list(state))
        return [time + 1, tf.concat([outputs[1:], output[None]], 0), *following]

    start = [tf.constant(0), tf.zeros([count, *state[0].shape]), *map(tf.convert_to_tensor, state)]
    _, outputs, *state = tf.while_loop(lambda time, *_: time < count, body, start)
    return outputs, state


def _layer(step: Callable[..., list[Any]], usual: list[bytes]) -> Callable[..., list[LaidOut]]:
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
        zeros = LaidOut.of(np.zeros((directions, batch, width), np.float32))
        states = [unstack(start.transposed(swap) if start else zeros, 0) for start in starts]
        results = []
        for side in range(directions):
            bias = unstack(biases, 0)[side].tensor if biases else np.zeros(2 * gates, np.float32)
            is_apart = np.float32((np.arange(gates) >= 2 * width) & (step is _Cell.gru))
            cell = _Cell(
                unstack(recurrence, 0)[side].arranged(None),
                bias[-width:],
                unstack(peepholes, 0)[side].reshaped([3, width]).tensor if peepholes else None,
                functions[side * len(usual) :],
                clip,
            )
            is_backward = side == 1 or direction == b"reverse"
            frames = (_backwards(x, lengths) if is_backward else x).reshaped([count * batch, x.shape[2]])
            given = _dense(frames.arranged(None), unstack(weights, 0)[side].arranged(None))
            given = tf.reshape(given + (bias[:gates] + bias[gates:] * (1 - is_apart)), [count, batch, gates])
            state = [parts[side].arranged(None) for parts in states]
            outputs, state = _run(functools.partial(step, cell, **variant), given, state, lengths and lengths.tensor)
            sequence = LaidOut.of(outputs)
            results.append([_backwards(sequence, lengths) if is_backward else sequence, *map(LaidOut.of, state)])
        sequences, *ends = zip(*results, strict=True)
        y = stack(sequences, 1)
        return [y.transposed([2, 0, 1, 3]) if layout else y, *(stack(end, 0).transposed(swap) for end in ends)]

    return layer


def _backwards(x: LaidOut, lengths: LaidOut | None) -> LaidOut:
    return reversed_within(x, lengths) if lengths else x.sliced({0: slice(None, None, -1)})


OPS: dict[str, Callable[..., Any]] = {
    "GRU": _layer(_Cell.gru, [b"Sigmoid", b"Tanh"]),
    "LSTM": _layer(_Cell.lstm, [b"Sigmoid", b"Tanh", b"Tanh"]),
    "RNN": _layer(_Cell.rnn, [b"Tanh"]),
}
