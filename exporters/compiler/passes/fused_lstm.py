"""Writes out TFLite's fused LSTM, which keeps its state from one run to the next, and which no other format has."""

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.op import Activation
from ..ir.values import Value
from ..tflite.schema import options_of

FUSED_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# Where the op has its operands. Those of the four gates follow each other: input, forget, cell and output.
_WEIGHTS, _RECURRENCE, _PEEPHOLES, _BIASES, _PROJECTION, _PROJECTION_BIAS, _LAYER_NORMS = 1, 5, 9, 12, 16, 17, 20
_FUNCTIONS: dict[Activation, type[ops.Elementwise]] = {Activation.tanh: ops.Tanh, **ops.CLIPS}


def unroll_lstm(builder: Builder, op: ops.Opaque, inputs: list[Value]) -> Value:
    """Appends a step for each item of the sequence, starting from a state of zeros, and returns all their outputs.

    Before: x ─ UNIDIRECTIONAL_SEQUENCE_LSTM
    After:  x ─ FULLY_CONNECTED ─ (ADD ─ SPLIT ─ gates ─ FULLY_CONNECTED) for each step ─ CONCATENATION
    """
    positions = (position for position in range(len(inputs) + len(op.absent)) if position not in op.absent)
    operands, options = dict(zip(positions, inputs, strict=True)), options_of(op)
    if any(position >= _LAYER_NORMS for position in operands):
        raise NotImplementedError("its gates have layer normalization")
    x, time_axis, activation = operands[0], 0 if options["timeMajor"] else 1, options["fusedActivationFunction"]
    steps, batch, gates = x.shape[time_axis], x.shape[1 - time_axis], [n for n in range(4) if _WEIGHTS + n in operands]
    weights, recurrence, biases = (
        builder.constant(np.concatenate([operands[first + gate].constant for gate in gates]), "float32")
        for first in (_WEIGHTS, _RECURRENCE, _BIASES)
    )

    def squashed(y: Value) -> Value:
        return builder.add(_FUNCTIONS[activation]([y])) if activation else y

    def clipped(y: Value, limit: float) -> Value:
        return builder.binary(ops.Minimum, builder.binary(ops.Maximum, y, -limit), limit) if limit > 0 else y

    def gate(y: Value, number: int, memory: Value) -> Value:
        if peephole := operands.get(_PEEPHOLES + number):
            y = builder.binary(ops.Add, y, builder.binary(ops.Mul, memory, peephole))
        return builder.add(ops.Logistic([y]))

    given, outputs = builder.add(ops.FullyConnected([x, weights, biases], keep_num_dims=True)), list[Value]()
    hidden = builder.constant(np.zeros((batch, recurrence.shape[1])), "float32")
    memory = builder.constant(np.zeros((batch, biases.size // len(gates))), "float32")
    for step in range(steps):
        now = builder.reshape(builder.slice(given, time_axis, step, 1), [batch, biases.size])
        sums = builder.binary(ops.Add, now, builder.add(ops.FullyConnected([hidden, recurrence])))
        *write, keep, candidate, read = builder.add_all(ops.Split([builder.constant(1), sums], num_splits=len(gates)))
        kept = gate(keep, 1, memory)
        written = gate(write[0], 0, memory) if write else builder.add(ops.Sub([builder.scalar(1, kept), kept]))
        parts = builder.binary(ops.Mul, memory, kept), builder.binary(ops.Mul, written, squashed(candidate))
        memory = clipped(builder.binary(ops.Add, *parts), options["cellClip"])
        hidden = builder.binary(ops.Mul, gate(read, 2, memory), squashed(memory))
        if projection := [operands[position] for position in (_PROJECTION, _PROJECTION_BIAS) if position in operands]:
            hidden = clipped(builder.add(ops.FullyConnected([hidden, *projection])), options["projClip"])
        outputs.append(builder.reshape(hidden, [batch, 1, hidden.shape[1]] if time_axis else [1, *hidden.shape]))
    return builder.add(ops.Concatenation(outputs, axis=time_axis))
