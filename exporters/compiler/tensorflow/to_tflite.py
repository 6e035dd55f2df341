"""A TensorFlow graph to the TFLite forms that need no calibration."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_json
from ..onnx.modules import node_label
from ..tflite.finishing import adopt, write_model
from ..tflite.flatbuffer import Graph
from ..tflite.long_sums import split_float_sums
from ..tflite.precision import summarize
from .saving import BARE_GRAPH, read_graph


def convert(job: Job, weights: str, allow_flex: bool) -> None:
    contract, nodes = Contract.read(job.inputs["contract"]), read_json(job.inputs["nodes"])
    graph = flatbuffer_of(job.inputs["model"], contract, nodes, weights, allow_flex)
    if weights != "float32" and weights not in summarize(graph).constant_bytes:
        job.warnings.append(f"No weights are large enough to be stored as {weights}, so this file is plain float32.")
    write_model(graph, contract, job.out)


def flatbuffer_of(
    folder: Path, contract: Contract, nodes: list[dict[str, str]], weights: str = "float32", allow_flex: bool = False
) -> Graph:
    """`folder` holds a bare graph or a SavedModel."""
    if empty := [tensor.name for tensor in contract.outputs if 0 in tensor.shape]:
        raise StageError(
            f"The output {empty[0]} has no elements, which LiteRT cannot return. Remove it from the model."
        )
    converter = _converter(folder, contract)
    converter.exclude_conversion_metadata = True
    converter.unfold_batchmatmul = False  # unfolding copies weights, and can make INT8 larger than float
    converter.canonicalizing_inf_as_min_max_float = False  # a model may compare with infinity, or return it
    if allow_flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    if weights != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if weights == "float16":
        converter.target_spec.supported_types = [tf.float16]
    try:
        graph = Graph(converter.convert())
    except Exception as error:
        first = re.search(r"\bnode(\d+)_\d+/", str(error))
        where = f", first at {node_label(nodes[int(first[1])]['op'], nodes[int(first[1])]['name'])}" if first else ""
        if flex := re.search(r"TF Select ops: (.*)", str(error)):
            raise StageError(
                f"TFLite has no builtin for {flex[1]}{where}. Rewrite that part of the model, or set "
                "tflite.allow_flex=true, which needs TensorFlow's Flex delegate on the device."
            ) from error
        if not first:
            raise
        reason = str(error).splitlines()[0].rpartition("): ")[2][:240]
        raise StageError(
            f"TensorFlow's converter fails{where}: {reason}. Change that part of the model, or try another "
            "convert.method."
        ) from error
    adopt(graph, contract, nodes)
    split_float_sums(graph)
    return graph


def _converter(folder: Path, contract: Contract) -> Any:
    if not (folder / BARE_GRAPH).exists():
        return tf.lite.TFLiteConverter.from_saved_model(str(folder))
    graph, inputs, outputs = read_graph(folder, len(contract.outputs))
    shapes = [(name, tensor.shape) for name, tensor in zip(inputs, contract.inputs, strict=True)]
    return tf.compat.v1.lite.TFLiteConverter(graph, None, None, shapes, outputs)
