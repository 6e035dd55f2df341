"""The stages' work for any model that has a runtime of its own, and can be had as a TFLite graph."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...compiler.conversion.from_graph import plain_example
from ...compiler.ir.graph import Graph
from ...compiler.tflite.float_files import write_converted
from ...config.sections import Input
from ...engine.stage import Job
from ...evaluation.measuring import measure_rounding
from ...evaluation.reference import record_reference
from ...inference.runtimes.runner import Runner
from ...planner.source import ModelSpec
from ...records.contract import Contract, Layout, Tensor
from ...records.errors import InputError, StageError
from ...records.files import read_record, write_json
from ...records.samples import SampleIndex
from ...records.verdict import JITTERED_REACH, JITTERED_RUNS, Rounding
from ..common.decoders import PREPROCESSING, describe_decoder
from ..common.outputs import describe_outputs
from ..describe import DeclaredInput, describe_inputs, drop_unused_preprocessing, fixed_inputs
from ..onnx.jitter import jittered
from . import GraphModel
from .last_ops import describe_detections, read_last_ops
from .pixels import PixelScaling, require_within_scale

_INPUT_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")


@dataclass
class Original:
    """A model that has been loaded in its own runtime."""

    runtime: str
    inputs: list[Tensor]  # a quantized one has the type and the scale that the model stores it with
    run: Callable[[list[np.ndarray]], dict[str, np.ndarray]]  # returns real values, by name and in order
    graph: Callable[[], Graph]  # in float32 and for these inputs, with the outputs in that order
    pixels: PixelScaling | None = None  # if the model says how it takes a picture
    labels: list[str] | None = None
    integers: Callable[[], Graph] | None = None  # the same graph in the model's own types, if that is to be kept


def sized_inputs(declared: Sequence[DeclaredInput], model: GraphModel, settings: Input) -> list[Tensor]:
    """Returns the inputs with the sizes that the recipe gives to their open axes, and with distinct names."""
    for name, _, dtype in declared:
        if dtype not in _INPUT_TYPES:
            raise InputError(
                f"The input {name} takes {dtype} values, and edgebake feeds only numbers. Save the model without the "
                "layers that turn text or encoded files into numbers."
            )
    if not declared:
        raise InputError("The model has no input. Name another model, or another of its signatures.")
    inputs = fixed_inputs(declared, model.input_shapes, _with_layout(settings, declared[0].shape))
    return [replace(tensor, name=name) for tensor, name in zip(inputs, _distinct(t.name for t in inputs), strict=True)]


def describe(job: Job, original: Original, model: GraphModel, spec: ModelSpec) -> None:
    """Writes the contract, the graph as model.tflite, and any integer graph as integers.tflite."""
    spec = replace(spec, input=_with_layout(spec.input, original.inputs[0].shape))
    own = original.pixels.preprocessing() if original.pixels and not spec.input.states_scaling else {}
    real = [Tensor(t.name, t.shape, "float32" if t.scale or t.dtype == "float16" else t.dtype) for t in original.inputs]
    contract = describe_inputs(real, PREPROCESSING.get(model.decoder, {}) | own, spec.input)
    if contract.preprocessing:
        require_within_scale(contract.preprocessing, original.inputs[0])
        job.warnings += original.pixels.contradictions(contract.preprocessing) if original.pixels else []
    found = _run(original, plain_example(replace(contract, inputs=original.inputs)), "an example")
    results = dict(zip(_distinct(found, [tensor.name for tensor in real]), found.values(), strict=True))
    graph = original.graph()
    if (shapes := [value.shape for value in graph.outputs]) != [list(result.shape) for result in results.values()]:
        raise StageError(
            f"Converted to TFLite, the model has outputs of the shapes {shapes}, which differ from the original's. Use "
            "model.outputs to end it at tensors of fixed sizes."
        )
    contract.labels = original.labels
    last_ops, unrounded = read_last_ops(graph, real, list(results), plain_example(contract))
    describe_outputs(contract, results | unrounded, last_ops, model.task, spec, job)
    describe_detections(graph, contract)
    describe_decoder(contract, model.decoder, list(results.values()), job)
    drop_unused_preprocessing(contract, spec)
    for tensor, stored in zip(contract.inputs, original.inputs, strict=True):
        if stored.scale:
            tensor.dtype, tensor.scale, tensor.zero_point = stored.dtype, stored.scale, stored.zero_point
    write_converted(graph, contract, job.out)
    if original.integers:
        write_converted(original.integers(), contract, job.out, "integers.tflite")
    contract.write(job.out)


def reference(job: Job, original: Original, count: int) -> None:
    """Writes the original's outputs for the samples."""
    record_reference(_OriginalRunner(original, job), job, count)


def rounding(job: Job, original: Original, count: int) -> None:
    """Writes how far the original's outputs move once its inputs change in their last bits, so that sums round anew."""
    runner, random = _OriginalRunner(original, job), np.random.default_rng(0)

    def run(inputs: list[np.ndarray]) -> list[np.ndarray]:
        return runner.run([jittered(x, random) for x in inputs])

    runs = [each for _ in range(JITTERED_RUNS) for each in measure_rounding(run, runner.contract, job, count)]
    write_json(job.out / "rounding.json", Rounding(runs, JITTERED_REACH))


class _OriginalRunner(Runner):
    def __init__(self, original: Original, job: Job) -> None:
        super().__init__(Contract.read(job.inputs["contract"]))
        self._original, self._origin = original, read_record(job.inputs["index"], SampleIndex).origin

    def invoke(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        results = _run(self._original, inputs, f"the samples of {self._origin}")
        return dict(zip(self.output_names, results.values(), strict=True))

    def describe(self) -> dict[str, str]:
        return {"name": self._original.runtime}


def _run(original: Original, inputs: list[np.ndarray], samples: str) -> dict[str, np.ndarray]:
    try:
        return original.run([np.asarray(x, tensor.dtype) for x, tensor in zip(inputs, original.inputs, strict=True)])
    except InputError:
        raise
    except Exception as error:  # each runtime has error types of its own
        raise InputError(
            f"{original.runtime} cannot run the model on {samples}: {reason_of(error)} Check the inputs' sizes "
            "(model.input_shapes), and name real samples with eval.path=."
        ) from error


def reason_of(error: Exception, after: str | None = None) -> str:
    """A library's message from the last `after` on: on one line, cut short, and without Keras' colour codes."""
    text = str(error).rpartition(after)[2] if after else str(error)
    return " ".join(re.sub(r"\x1b\[\d+m", "", text).split())[:400]


def _with_layout(settings: Input, shape: Sequence[object]) -> Input:
    """These formats have their channels last, unless only the other layout fits the shape."""
    is_first = len(shape) == 4 and shape[1] in (1, 3, 4) and shape[3] not in (1, 3, 4)
    return replace(settings, layout=Layout.nchw if is_first else Layout.nhwc)


def _distinct(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """An ONNX file needs a name of its own for each input and output."""
    chosen = list(taken)
    for name in names:
        candidates = (f"{name or 'tensor'}{f'_{count}' * bool(count)}" for count in range(len(chosen) + 1))
        chosen.append(next(candidate for candidate in candidates if candidate not in chosen))
    return chosen[len(taken) :]
