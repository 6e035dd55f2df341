"""The one evaluator: any .tflite of a model, against that model in float and against the labels."""

import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import edgebake
from edgebake.contract import Tensor
from edgebake.data.discovery import discover
from edgebake.data.images import read_image
from edgebake.data.labels import read_truth
from edgebake.data.samples import example_inputs
from edgebake.evaluation.comparison import compare
from edgebake.runtimes.litert import LiteRtRunner, open_interpreter
from edgebake.runtimes.runner import encode_inputs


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

    def score(self, model: edgebake.Model) -> dict[str, Any]:
        found = self._predict(model)
        return compare(self._task, self._expected, found, truth=self._truth, names=self._set.names, sizes=self._sizes)[
            "metrics"
        ]

    def _predict(self, model: edgebake.Model) -> list[dict[str, Any]]:
        found = model.predict(self._set.files, min_score=0.01, max_results=20)
        return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]


def open_foreign(path: Path, like: edgebake.Model) -> edgebake.Model:
    """Another exporter's file of one input and one output, which mean what those of `like` mean."""
    interpreter, _ = open_interpreter(path.read_bytes(), None)
    (picture,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def adapt(tensor: Tensor, detail: dict[str, Any]) -> Tensor:
        shape, (scale, zero_point) = detail["shape"].tolist(), detail["quantization"]
        order = None if shape == tensor.source_shape else [0, 2, 3, 1]
        facts = {"shape": shape, "dtype": detail["dtype"].__name__, "scale": scale or None, "zero_point": zero_point}
        return replace(tensor, node=detail["name"], permutation=order, **facts)

    ours = like.contract
    contract = replace(ours, inputs=[adapt(ours.inputs[0], picture)], outputs=[adapt(ours.outputs[0], result)])
    return edgebake.Model(LiteRtRunner(path, contract))


def latency_ms(model: edgebake.Model, runs: int = 100) -> float:
    """Of the file alone, without preprocessing or decoding."""
    inputs, times = encode_inputs(example_inputs(model.contract), model.contract), []
    for _ in range(runs):
        started = time.perf_counter()
        model.runner.invoke(inputs)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times)
