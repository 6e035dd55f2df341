"""The one evaluator: any .tflite of a model, against that model in float and against the labels."""

import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import edgebake
from edgebake.data.discovery import discover
from edgebake.data.images import read_image
from edgebake.data.labels import read_truth
from edgebake.evaluation.comparison import compare
from edgebake.inference.runtimes.litert import LiteRtRunner, open_interpreter
from edgebake.records.contract import Contract, Tensor
from tools.benchmark.processes import Failed


class Evaluator:
    def __init__(self, reference: edgebake.Model, images: Path, labels: Path) -> None:
        self._task, self._set = reference.contract.task, discover(images, split="val", labels=labels)
        self._sizes = [read_image(file).shape[:2] for file in self._set.files]
        self._expected = self._predict(reference)
        self._truth = read_truth(
            str(self._set.label_format),
            self._set.label_files,
            task=self._task,
            names=self._set.names,
            sizes=self._sizes,
            class_names=reference.labels,
        )

    def score(self, model: edgebake.Model) -> dict[str, float]:
        """In percent."""
        labelled = {"truth": self._truth, "names": self._set.names, "sizes": self._sizes}
        metrics = compare(self._task, self._expected, self._predict(model), **labelled)["metrics"]
        return {name: 100 * metric["value"] for name, metric in metrics.items()}

    def _predict(self, model: edgebake.Model) -> list[dict[str, Any]]:
        found = model.predict(self._set.files, min_score=0.01, max_results=20)
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]


def open_foreign(path: Path, like: Contract) -> edgebake.Model:
    """Another exporter's file, whose inputs and outputs mean what those of `like` do, perhaps with channels last."""
    interpreter, _ = open_interpreter(path.read_bytes(), 1)

    def adapt(tensor: Tensor, detail: dict[str, Any]) -> Tensor:
        shape, (scale, zero_point) = detail["shape"].tolist(), detail["quantization"]
        order = tensor.permutation if shape == tensor.shape else [0, *range(2, len(shape)), 1]
        facts = {"shape": shape, "dtype": detail["dtype"].__name__, "scale": scale or None, "zero_point": zero_point}
        if (
            adapted := replace(tensor, node=detail["name"], permutation=order, **facts)
        ).source_shape != tensor.source_shape:
            raise Failed(f"{tensor.name} has the shape {shape} in {path}, and should have {tensor.shape}.")
        return adapted

    inputs = [adapt(*pair) for pair in zip(like.inputs, interpreter.get_input_details(), strict=True)]
    outputs = [adapt(*pair) for pair in zip(like.outputs, interpreter.get_output_details(), strict=True)]
    return edgebake.Model(LiteRtRunner(path, replace(like, inputs=inputs, outputs=outputs), 1))


def latencies_ms(files: list[Path], runs: int = 100) -> list[float]:
    """Of the files alone, on one thread. They take turns, so that a drift in the machine's speed hits all alike."""
    interpreters = [open_interpreter(file.read_bytes(), 1)[0] for file in files]
    times: list[list[float]] = [[] for _ in files]
    for interpreter in interpreters:
        (detail,) = interpreter.get_input_details()
        pixels = np.random.default_rng(0).uniform(0, 1 if detail["dtype"] == np.float32 else 127, detail["shape"])
        interpreter.set_tensor(detail["index"], pixels.astype(detail["dtype"]))
    for _ in range(runs):
        for interpreter, taken in zip(interpreters, times, strict=True):
            started = time.perf_counter()
            interpreter.invoke()
            taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken) for taken in times]
