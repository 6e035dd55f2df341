"""SavedModel to a frozen GraphDef."""

from dataclasses import replace

import tensorflow as tf

from ...engine.stage import Job
from ...patches.shims.tensorflow_freezing import freeze
from ...records.contract import Contract
from ...records.errors import StageError
from .saving import renamed_reference


def freeze_graph(job: Job, names_given: list[str]) -> None:
    """Writes the job's SavedModel as a graph without variables or calls, and the contract with its nodes' names."""
    contract = Contract.read(job.inputs["contract"])
    saved = tf.saved_model.load(str(job.inputs["model"]))
    frozen = freeze(saved.serving_default.get_concrete_function())
    definition = frozen.graph.as_graph_def()
    if calls := [node.name for node in definition.node if node.op.endswith("PartitionedCall")]:
        raise StageError(f"The frozen graph still calls a function, at {calls[0]}. Use the saved_model target instead.")
    input_names = names_given or [str(tensor.node) for tensor in contract.inputs]
    output_names = [tensor.node for tensor in contract.outputs]
    ends = zip((*frozen.inputs, *frozen.outputs), (*input_names, *output_names), strict=True)
    kept = {tensor.op.name: str(name) for tensor, name in ends}
    if any(node.op == "Switch" for node in definition.node):
        _make_repeatable(definition)
    else:
        _drop_ordering(definition)
    definition = tf.compat.v1.graph_util.extract_sub_graph(definition, list(kept))
    # Inlined nodes are named after the calls that they were in, which says nothing.
    names = {node.name: f"model/{node.op}_{index}" for index, node in enumerate(definition.node)} | kept
    for node in definition.node:
        node.name = names[node.name]
        node.ClearField("experimental_debug_info")
        if node.op == "Const" and not (value := node.attr["value"].tensor).tensor_content:
            value.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(value)))  # OpenCV cannot read the short form of zeros
        node.input[:] = [renamed_reference(reference, names) for reference in node.input]
    if not any(value.HasField("func") for node in definition.node for value in node.attr.values()):
        definition.ClearField("library")
    (job.out / "model.pb").write_bytes(definition.SerializeToString(deterministic=True))
    inputs = [replace(tensor, node=f"{name}:0") for tensor, name in zip(contract.inputs, input_names, strict=True)]
    replace(contract, inputs=inputs, outputs=[replace(t, node=f"{t.node}:0") for t in contract.outputs]).write(job.out)


def _make_repeatable(definition: tf.compat.v1.GraphDef) -> None:
    """TensorFlow inlines a loop in an order, and with hints to itself, that differ from run to run."""
    definition.node.sort(key=lambda node: node.name)
    for node in definition.node:
        node.input.sort(key=lambda name: name if name.startswith("^") else "")
        node.attr.pop("_has_manual_control_dependencies", None)


def _drop_ordering(definition: tf.compat.v1.GraphDef) -> None:
    """Outside loops, NoOps only order reads of weights. Loaders that guess the outputs mistake a NoOp for one."""
    edges = {f"^{node.name}" for node in definition.node if node.op == "NoOp"}
    for node in definition.node:
        node.input[:] = [name for name in node.input if name not in edges]
