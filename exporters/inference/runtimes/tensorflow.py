"""TensorFlow, for SavedModels and frozen graphs."""

import os
import sys
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ...records.contract import Contract
from ...records.machine import usable_cores
from .runner import Runner, file_name
from .tensorflow_ops import CHECKPOINTING, COMPUTING, drop_unused_functions, require_ops

_SIGNATURE = "serving_default"


def import_tensorflow(gpu: bool = False) -> Any:
    """Hides the GPUs unless asked, or unless the caller has set TensorFlow up already."""
    is_first = "tensorflow" not in sys.modules
    import tensorflow as tf

    if is_first and not gpu:
        tf.config.set_visible_devices([], "GPU")
    if is_first and "TF_NUM_INTRAOP_THREADS" not in os.environ:
        tf.config.threading.set_intra_op_parallelism_threads(usable_cores())
    return tf


class _TensorFlowRunner(Runner):
    def __init__(self, contract: Contract, gpu: bool) -> None:
        super().__init__(contract)
        self._tf = import_tensorflow(gpu)
        self._device = "GPU" if gpu and self._tf.config.get_visible_devices("GPU") else "CPU"
        if gpu and self._device == "CPU":
            self.warnings.append("TensorFlow sees no GPU here, so it uses the CPU.")

    def describe(self) -> dict[str, str]:
        return {"name": "tensorflow", "version": self._tf.__version__, "provider": self._device}


class _GraphRunner(_TensorFlowRunner):
    def _import(self, path: Path, graph: Any, inputs: list[str], outputs: dict[str, str]) -> None:
        """Prepares a GraphDef to run. `outputs` has each one's tensor, by the file's name for it."""
        require_ops(path, graph)
        _name_functions_apart(graph)
        v1 = self._tf.compat.v1
        imported = v1.wrap_function(lambda: v1.import_graph_def(graph, name=""), [])
        self._function = imported.prune(inputs, outputs)

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        with self._tf.device(f"/{self._device}:0"):
            return {name: value.numpy() for name, value in self._function(*map(self._tf.constant, inputs)).items()}


class FrozenGraphRunner(_GraphRunner):
    def __init__(self, path: Path, contract: Contract, gpu: bool = False) -> None:
        super().__init__(contract, gpu)
        graph = self._tf.compat.v1.GraphDef.FromString(path.read_bytes())
        outputs = {name: name for name in map(file_name, contract.outputs)}
        self._import(path, graph, [*map(file_name, contract.inputs)], outputs)


class SignatureRunner(_GraphRunner):
    """Runs a SavedModel's serving signature alone. TensorFlow's loader would run its initializers and savers too."""

    def __init__(self, folder: Path, contract: Contract, gpu: bool = False) -> None:
        super().__init__(contract, gpu)
        meta = parse_saved_model(self._tf, folder / "saved_model.pb").meta_graphs[0]
        require_ops(folder, meta.graph_def, COMPUTING | CHECKPOINTING)
        signature = meta.signature_def[_SIGNATURE]
        inputs = [signature.inputs[name].name for name in map(file_name, contract.inputs)]
        outputs = {name: tensor.name for name, tensor in signature.outputs.items()}
        ends = [name.partition(":")[0] for name in (*inputs, *outputs.values())]
        graph = self._tf.compat.v1.graph_util.extract_sub_graph(meta.graph_def, ends)
        drop_unused_functions(graph)
        self._import(folder, graph, inputs, outputs)


class SavedModelRunner(_TensorFlowRunner):
    """Runs a SavedModel that this build wrote through TensorFlow's own loader, as its users will."""

    def __init__(self, folder: Path, contract: Contract, gpu: bool = False) -> None:
        super().__init__(contract, gpu)
        self._model = self._tf.saved_model.load(str(folder))

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        with self._tf.device(f"/{self._device}:0"):
            feeds = {file_name(t): self._tf.constant(a) for t, a in zip(self.contract.inputs, inputs, strict=True)}
            return {name: value.numpy() for name, value in self._model.signatures[_SIGNATURE](**feeds).items()}


def _name_functions_apart(graph: Any) -> None:
    """TensorFlow has one table of functions for the whole process, and two files may use the same names."""
    suffix, functions = f"_{uuid.uuid4().hex}", graph.library.function
    for function in functions:
        function.signature.name += suffix
    for node in (*graph.node, *(node for function in functions for node in function.node_def)):
        for value in node.attr.values():
            for called in (value.func, *value.list.func):
                if called.name:
                    called.name += suffix


def parse_saved_model(tf: Any, path: Path) -> Any:
    from google.protobuf.message_factory import GetMessageClass

    schema = tf.compat.v1.MetaGraphDef.DESCRIPTOR.file.pool.FindMessageTypeByName("tensorflow.SavedModel")
    return GetMessageClass(schema).FromString(path.read_bytes())
