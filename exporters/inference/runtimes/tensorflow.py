"""TensorFlow, for SavedModels and frozen graphs."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ...records.contract import Contract
from ...records.machine import usable_cores
from .runner import Runner, file_name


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


class SavedModelRunner(_TensorFlowRunner):
    def __init__(self, folder: Path, contract: Contract, gpu: bool = False) -> None:
        super().__init__(contract, gpu)
        self._model = self._tf.saved_model.load(str(folder))

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        with self._tf.device(f"/{self._device}:0"):
            feeds = {file_name(t): self._tf.constant(a) for t, a in zip(self.contract.inputs, inputs, strict=True)}
            return {name: value.numpy() for name, value in self._model.signatures["serving_default"](**feeds).items()}


class FrozenGraphRunner(_TensorFlowRunner):
    def __init__(self, path: Path, contract: Contract, gpu: bool = False) -> None:
        super().__init__(contract, gpu)
        v1 = self._tf.compat.v1
        definition = v1.GraphDef.FromString(path.read_bytes())
        imported = v1.wrap_function(lambda: v1.import_graph_def(definition, name=""), [])
        self._outputs = [file_name(tensor) for tensor in contract.outputs]
        self._function = imported.prune([file_name(tensor) for tensor in contract.inputs], self._outputs)

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        with self._tf.device(f"/{self._device}:0"):
            results = self._function(*map(self._tf.constant, inputs))
        return {name: value.numpy() for name, value in zip(self._outputs, results, strict=True)}
