"""The ways to turn an ONNX graph into a TensorFlow function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .keras_conversion import to_keras
from .layouts import channels_last, find_permutation
from .lowering.lowering import Lowering
from .lowering.tensors import LaidOut
from .replacements import Onnx2tfRule
from .settling import Function, as_variables, settle

Arrays = list[np.ndarray]


@dataclass
class Converted:
    function: Function
    results: Arrays  # on the example, in ONNX's axis order
    # Gives a reader of its inner tensors. That takes a name and ONNX Runtime's value, and may know no such tensor.
    inspect: Callable[[], Callable[[str, np.ndarray], np.ndarray | None]]


# Takes the model, example inputs, the outputs expected for them, and the axis of each whose order may differ.
Method = Callable[[onnx.ModelProto, Arrays, Arrays, Sequence[int | None]], Converted]


def with_onnx2tf(strict: bool = False, rules: Sequence[Onnx2tfRule] = ()) -> Method:
    def convert(model: onnx.ModelProto, example: Arrays, expected: Arrays, axes: Sequence[int | None]) -> Converted:
        conversion = to_keras(model, strict=strict, rules=rules)

        def inspect() -> Callable[[str, np.ndarray], np.ndarray | None]:
            values = conversion.inner_tensors([x.transpose(channels_last(x.ndim)) for x in example])
            return lambda name, want: (
                LaidOut.of(values[name], find_permutation(want, values[name], None)).numpy() if name in values else None
            )

        return Converted(*settle(conversion.model, example, expected, axes), inspect)

    return convert


def with_lowering(model: onnx.ModelProto, example: Arrays, *_: Any, may_delegate: bool = True) -> Converted:
    lowering = Lowering(model, may_delegate)

    def inspect() -> Callable[[str, np.ndarray], np.ndarray | None]:
        values = lowering.compute(as_variables(example), {name for node in model.graph.node for name in node.output})
        return lambda name, want: values[name].numpy() if name in values else None

    return Converted(lowering, [result.numpy() for result in lowering(as_variables(example))], inspect)
