"""Reads what TensorFlow's converter makes of a model as a graph."""

import re
from pathlib import Path

import tensorflow as tf

from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_json
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Origin
from ..onnx.modules import node_label
from ..onnx.reference import Arrays
from ..tflite.float_files import write_converted
from ..tflite.reader import from_bytes
from .writer import Function

_LAYER = re.compile(r"\bnode(\d+)_\d+/")  # with the position of the ONNX node that the layer was made of
_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def convert_saved_model(folder: Path, out: Path) -> None:
    """Writes the graph of the folder's SavedModel, with origins, and inputs and outputs in the contract's order."""
    contract = Contract.read(folder / "contract.json")
    origins = [Origin(node["module"], node["op"], node["name"]) for node in read_json(folder / "nodes.json")]
    try:
        graph = _convert(tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved_model")))
    except Exception as error:
        if not (layer := _LAYER.search(str(error))):
            raise
        origin, reason = origins[int(layer[1])], str(error).splitlines()[0].rpartition("): ")[2][:240]
        raise StageError(
            f"TensorFlow's converter fails, first at {node_label(origin.op, origin.node)}: {reason}. Change that part "
            "of the model, or try another convert.method."
        ) from error
    (signature,) = graph.signatures
    graph.inputs = [graph.inputs[signature.inputs[str(tensor.node)]] for tensor in contract.inputs]
    graph.outputs = [graph.outputs[signature.outputs[str(tensor.node)]] for tensor in contract.outputs]
    for op in graph.all_ops():
        op.origin = _origin(op, op.result in graph.outputs, origins) if op.outputs else Origin()
    write_converted(graph, contract, out)


def convert_function(function: Function, example: Arrays) -> Graph:
    """Returns the graph of a function that takes arrays like these."""
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in example]
    return convert_concrete(tf.function(function, autograph=False).get_concrete_function(*specs))


def convert_concrete(function: tf.types.experimental.ConcreteFunction) -> Graph:
    """Returns the graph of a traced function, with its inputs and outputs in the function's order."""
    return _convert(tf.lite.TFLiteConverter.from_concrete_functions([function]))


def _convert(converter: tf.lite.TFLiteConverter) -> Graph:
    """Flex ops are let through, and are refused once a TFLite artifact is written."""
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter.exclude_conversion_metadata = True
    converter.unfold_batchmatmul = False  # unfolding copies weights, and can make INT8 larger than float
    converter.canonicalizing_inf_as_min_max_float = False  # a model may compare with infinity, or return it
    return from_bytes(converter.convert())


def _origin(op: Op, is_output: bool, origins: list[Origin]) -> Origin:
    """An output of the graph has lost its layer's name, but the op's constants and its input have not."""
    named = [*op.inputs[1:2], *op.inputs[:1]] if is_output else op.outputs
    if not (positions := [int(position) for value in named for position in _LAYER.findall(value.name)]):
        return Origin()
    # A layer's name starts with that of the activation that was fused into it.
    weighted = [n for n in positions if isinstance(op, ops.Layer) and n <= positions[0] and origins[n].op in _WEIGHTED]
    return origins[max(weighted, default=positions[0])]
