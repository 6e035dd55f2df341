"""Runs a TensorFlow function as the original, and has TensorFlow's converter make a graph of it."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from ...compiler.conversion.importing import DRAWS_NUMBERS, KEEPS_STATE, imported
from ...compiler.ir.graph import Graph
from ...compiler.tensorflow.converter import convert_concrete
from ...compiler.tensorflow.pools import split_3d_pools
from ...patches.shims.tensorflow_freezing import freeze
from ...records.contract import Tensor
from ...records.errors import InputError, StageError, suggest
from ..size_limit import require_within_limit
from .original import Original, reason_of

Function = Callable[..., dict[str, tf.Tensor]]  # takes a tensor for each input, and gives the outputs in their order
Concrete: TypeAlias = tf.types.experimental.ConcreteFunction


def traced(
    runtime: str,
    function: Function,
    inputs: list[Tensor],
    outer_scopes: int = 0,
    frozen: Callable[[], Function] | None = None,
) -> Original:
    """Returns the function as an original. Raises InputError if it does not take such inputs.

    `frozen` gives the same function with constants for variables, where those cannot be frozen from outside it.
    """
    concrete, names = _trace(function, inputs)
    require_within_limit(sum(v.shape.num_elements() * v.dtype.size for v in concrete.variables), "The model")

    def run(arrays: list[np.ndarray], _owner_of_the_variables: Function = function) -> dict[str, np.ndarray]:
        return {name: np.asarray(y) for name, y in zip(names, concrete(*map(tf.constant, arrays)), strict=True)}

    def graph() -> Graph:
        _require_no_state(concrete)
        try:
            whole = freeze(_trace(frozen(), inputs)[0] if frozen else concrete, lower_control_flow=False)
            converted = convert_concrete(whole)
        except Exception as error:  # its errors share no base class
            raise StageError(
                f"TensorFlow's converter fails: {reason_of(error)} Change that part of the model, or end the model "
                "before it with model.outputs."
            ) from error
        split_3d_pools(result := imported(converted, [tensor.shape for tensor in inputs], outer_scopes))
        return result

    return Original(runtime, inputs, run, graph)


def chosen_outputs(results: dict[str, tf.Tensor], names: list[str] | None) -> dict[str, tf.Tensor]:
    """Returns those that `model.outputs` names, or else all."""
    for name in set(names or ()) - results.keys():
        raise InputError(f"model.outputs: the model has no output '{name}'. {suggest(name, results)}")
    return {name: results[name] for name in names or results}


def _trace(function: Function, inputs: list[Tensor]) -> tuple[Concrete, list[str]]:
    """The function for these inputs, with a list for its outputs, and their names."""
    names, errors = list[str](), list[Exception]()

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        try:
            results = function(*tensors)
        except Exception as error:  # a layer may raise anything, and AutoGraph would wrap it in its own frames
            errors.append(error)
            return []
        names[:] = results
        return list(results.values())

    concrete = tf.function(flat).get_concrete_function(*(tf.TensorSpec(each.shape, each.dtype) for each in inputs))
    for error in errors:
        if isinstance(error, InputError):
            raise error
        shapes = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in inputs)
        reason = reason_of(error, after="Error: ")
        raise InputError(f"The model does not run on {shapes}: {reason} Check model.input_shapes.") from error
    for name, y in zip(names, concrete.structured_outputs, strict=True):
        if not isinstance(y, tf.Tensor) or y.dtype == tf.string:
            raise InputError(
                f"The output {name} is not an array of numbers. List the outputs to keep in model.outputs, and leave "
                "this one out."
            )
    return concrete, names


def _require_no_state(concrete: Concrete) -> None:
    definition = concrete.graph.as_graph_def()
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    if assigning := [node for node in nodes if node.op.startswith(("Assign", "ResourceScatter"))]:
        drawing = [node for node in nodes if node.op.startswith("StatelessRandom")]  # Keras' seeds are variables
        raise InputError(f"At {(drawing or assigning)[0].name}, the model {DRAWS_NUMBERS if drawing else KEEPS_STATE}")
