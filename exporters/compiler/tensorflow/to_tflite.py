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
from ..tflite.precision import summarize
from .saving import BARE_GRAPH


def convert(job: Job, weights: str, allow_flex: bool) -> None:
    contract, nodes = Contract.read(job.inputs["contract"]), read_json(job.inputs["nodes"])
    converter = _converter(job.inputs["model"], contract)
    converter.exclude_conversion_metadata = True
    converter.unfold_batchmatmul = False  # unfolding copies weights, and can make INT8 larger than float
    if allow_flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    if weights != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if weights == "float16":
        converter.target_spec.supported_types = [tf.float16]
    try:
        graph = Graph(converter.convert())
    except Exception as error:
        if not (flex := re.search(r"TF Select ops: (.*)", str(error))):
            raise
        first = re.search(r"\bnode(\d+)_\d+/", str(error))
        where = f", first at {node_label(nodes[int(first[1])]['op'], nodes[int(first[1])]['name'])}" if first else ""
        raise StageError(
            f"TFLite has no builtin for {flex[1]}{where}. Rewrite that part of the model, or set "
            "tflite.allow_flex=true, which needs TensorFlow's Flex delegate on the device."
        ) from error
    adopt(graph, contract, nodes)
    if weights != "float32" and weights not in summarize(graph).constant_bytes:
        job.warnings.append(f"No weights are large enough to be stored as {weights}, so this file is plain float32.")
    write_model(graph, contract, job.out)


def _converter(folder: Path, contract: Contract) -> Any:
    if not (folder / BARE_GRAPH).exists():
        return tf.lite.TFLiteConverter.from_saved_model(str(folder))
    graph = tf.compat.v1.GraphDef.FromString((folder / BARE_GRAPH).read_bytes())
    names = [node.name for node in graph.node]
    inputs = [(name, tensor.shape) for name, tensor in zip(names, contract.inputs, strict=False)]
    return tf.compat.v1.lite.TFLiteConverter(graph, None, None, inputs, names[-len(contract.outputs) :])
