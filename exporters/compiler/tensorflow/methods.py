"""The ways to turn an ONNX graph into a TensorFlow function."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from ..onnx.evaluating import relative_error
from ..onnx.faults import Fault, first_divergence
from ..onnx.reference import Arrays
from .keras_conversion import to_keras
from .layouts import channels_last, find_permutation
from .lowering.lowering import Delegate, Lowering
from .lowering.tensors import LaidOut
from .replacements import Onnx2tfRule
from .settling import Function, as_variables, settle


@dataclass
class Converted:
    function: Function
    results: Arrays  # on the example, in ONNX's axis order
    find_fault: Callable[[Mapping[str, np.ndarray]], Fault | None]  # takes ONNX Runtime's value of every tensor
    checks_every_node: bool = False  # so that where it finds no fault, there is none
    uses_keras: bool = True


# Takes the model, example inputs, the outputs expected for them, and the axis of each whose order may differ.
Method = Callable[[onnx.ModelProto, Arrays, Arrays, Sequence[int | None]], Converted]


def with_onnx2tf(strict: bool = False, rules: Sequence[Onnx2tfRule] = ()) -> Method:
    def convert(model: onnx.ModelProto, example: Arrays, expected: Arrays, axes: Sequence[int | None]) -> Converted:
        conversion = to_keras(model, strict=strict, rules=rules)

        def find_fault(wanted: Mapping[str, np.ndarray]) -> Fault | None:
            values = conversion.inner_tensors([x.transpose(channels_last(x.ndim)) for x in example])

            @functools.cache
            def error_of(name: str) -> float:
                if name not in values:
                    return 0.0
                found = LaidOut.of(values[name], find_permutation(wanted[name], values[name], None))
                return relative_error(wanted[name], found.numpy())

            return first_divergence(model, error_of)

        return Converted(*settle(conversion.model, example, expected, axes), find_fault)

    return convert


def with_lowering(delegate: Delegate) -> Method:
    def convert(model: onnx.ModelProto, example: Arrays, *_: Any) -> Converted:
        delegated = []

        def noted(alone: onnx.ModelProto, inputs: Arrays) -> Function:
            delegated.append(alone.graph.node[0].op_type)
            return delegate(alone, inputs)

        lowering = Lowering(model, noted)
        results = [result.numpy() for result in lowering(as_variables(example))]
        find_fault = functools.partial(lowering.first_wrong_node, as_variables(example))
        return Converted(lowering, results, find_fault, checks_every_node=True, uses_keras=bool(delegated))

    return convert
