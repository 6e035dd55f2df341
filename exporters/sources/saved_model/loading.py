"""Opens one signature of the user's SavedModel in TensorFlow."""

import re
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from ...config.sections import Input
from ...engine.stage import Job
from ...patches.shims.tensorflow_freezing import freeze
from ...records.errors import InputError
from ..describe import DeclaredInput
from ..graphs.original import Original, reason_of, sized_inputs
from ..graphs.signatures import choose_signature
from ..graphs.tensorflow import Function, chosen_outputs, traced
from . import SavedModel


def load(job: Job, model: SavedModel, settings: Input) -> Original:
    """Returns the original. A signature has no order, so inputs and outputs are in the order of their names."""
    folder = job.inputs["path"].parent
    try:
        saved = tf.saved_model.load(str(folder), [tf.saved_model.SERVING])
    except Exception as error:  # its errors share no base class
        raise InputError(
            f"TensorFlow cannot load {folder}: {reason_of(error)} Save or copy the model again, with all its files."
        ) from error
    if not saved.signatures:
        raise InputError(f"{folder} has no signature. Save it with one: tf.saved_model.save(model, path, signatures).")
    functions = {key: _computation(each) for key, each in saved.signatures.items()}
    key = choose_signature(model.signature, functions, folder)
    signature = saved.signatures[key]
    specs = signature.structured_input_signature[1]
    names = sorted(specs, key=_numbers_in_order)
    inputs = sized_inputs([_declared(name, specs[name], model) for name in names], model, settings)

    def call(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return in_order(saved.signatures[key](**dict(zip(names, tensors, strict=True))))  # `saved` owns the variables

    def in_order(results: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return chosen_outputs({name: results[name] for name in sorted(results, key=_numbers_in_order)}, model.outputs)

    def frozen() -> Function:
        function = freeze(signature, lower_control_flow=False)  # which takes and gives lists, as tf.nest flattens dicts

        def call_frozen(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
            results = function(*tf.nest.flatten(dict(zip(names, tensors, strict=True))))
            return in_order(tf.nest.pack_sequence_as(signature.structured_outputs, tf.nest.flatten(results)))

        return call_frozen

    # TensorFlow 1's variables live inside the signature's own graph.
    is_old = any(op.type in ("Variable", "VariableV2") for op in signature.graph.get_operations())
    return traced("TensorFlow", call, inputs, frozen=frozen if is_old else None)


def _declared(name: str, spec: tf.TensorSpec, model: SavedModel) -> DeclaredInput:
    if spec.shape.rank is None and not model.input_shapes:
        raise InputError(f"The input {name} has no shape. Give one for each input with model.input_shapes=[[...]].")
    shape = [] if spec.shape.rank is None else ["?" if size is None else size for size in spec.shape]
    return DeclaredInput(name, shape, spec.dtype.name)


def _computation(signature: Any) -> Hashable:
    """What two signatures share if they only pass the same inputs to the same function."""
    operations = [op for op in signature.graph.get_operations() if op.type not in ("Placeholder", "Identity", "NoOp")]
    if len(operations) != 1 or not operations[0].type.endswith("PartitionedCall"):
        return signature
    ends = signature.structured_input_signature, signature.structured_outputs
    return operations[0].get_attr("f").name, repr(ends), *map(id, signature.variables)


def _numbers_in_order(name: str) -> list[int | str]:
    """Sorts output_2 before output_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split("([0-9]+)", name))]
