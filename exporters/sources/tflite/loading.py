"""Opens the user's .tflite file, or the part of it that the recipe means, in LiteRT."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ...compiler.conversion.importing import imported
from ...compiler.ir import ops
from ...compiler.ir.dims import Symbolic
from ...compiler.ir.graph import Graph, Signature
from ...compiler.ir.values import Value
from ...compiler.passes.dequantizing import scale_of
from ...compiler.passes.fused_lstm import FUSED_LSTM
from ...compiler.passes.stand_ins import MEDIAPIPE_TRANSPOSE_CONV
from ...compiler.tflite.float_files import custom_ops
from ...compiler.tflite.reader import read
from ...compiler.tflite.writer import to_bytes
from ...config.sections import Input
from ...engine.stage import Job
from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.litert import open_interpreter
from ...records.errors import InputError, StageError, suggest
from ..describe import DeclaredInput
from ..graphs.original import Original, reason_of, sized_inputs
from ..graphs.pixels import PixelScaling
from ..graphs.signatures import choose_signature
from . import TfliteModel
from .metadata import read_labels, read_normalization
from .storage import read_quantized

_COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "an Ethos-U"}


def load(job: Job, model: TfliteModel, settings: Input) -> Original:
    """Returns the original. Its inputs and outputs are in the file's order, and have the signature's names."""
    whole = read(path := job.inputs["path"])
    signed = {signature.key: (each, signature) for each in whole.graphs() for signature in each.signatures}
    if signed or model.signature:
        chosen, signature = signed[choose_signature(model.signature, {key: signed[key][0] for key in signed}, path)]
    else:
        chosen, signature = whole, Signature("", {}, {})
    outputs = _outputs(chosen, signature, model.outputs, path)
    graph = whole if chosen is whole and not model.outputs else _part(whole, chosen, [value for _, value in outputs])
    _require_builtin_ops(graph, path)
    names = {chosen.inputs[position]: name for name, position in signature.inputs.items()}
    declared = [
        DeclaredInput(names.get(x, x.name), ["?" if isinstance(n, Symbolic) else n for n in x.dims], str(x.dtype))
        for x in graph.inputs
    ]
    inputs = sized_inputs(declared, model, settings)
    for tensor, value in zip(inputs, graph.inputs, strict=True):
        if scale := _applied_scale(graph, value):
            tensor.scale, tensor.zero_point = scale
    shapes = [tensor.shape for tensor in inputs]
    content = path.read_bytes() if graph is whole else to_bytes(graph, version_of=lambda op: op.declared_version or 1)
    try:
        interpreter, _ = open_interpreter(content, STAGE_THREADS, shapes=shapes)
    except (RuntimeError, ValueError, StageError) as error:
        raise InputError(
            f"LiteRT cannot open {path} for inputs of the shapes {shapes}: {reason_of(error)} If those are right, "
            "convert or download the file again."
        ) from error
    takes = [detail["index"] for detail in interpreter.get_input_details()]
    gives = [detail["index"] for detail in interpreter.get_output_details()]

    def run(arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
        interpreter.reset_all_variables()
        for index, array in zip(takes, arrays, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        pairs = zip(outputs, gives, strict=True)
        return {name: _real(interpreter.get_tensor(index), value) for (name, value), index in pairs}

    def as_float() -> Graph:
        if any(op.name == FUSED_LSTM for op in graph.ops):
            job.warnings.append(
                "The file's fused LSTM would keep its state from one run to the next. In the built files, and in the "
                "original that they are compared with, every run starts from a state of zeros."
            )
        return imported(graph, shapes)

    is_described = chosen is whole and graph.inputs[0] == whole.inputs[0]
    pixels = PixelScaling.of_quantized(inputs[0])
    if is_described and len(shapes[0]) == 4 and (inputs[0].scale or inputs[0].dtype != "uint8"):
        pixels = pixels or read_normalization(whole)
    original = Original("LiteRT", inputs, run, as_float, pixels, read_labels(whole, path) if graph is whole else None)
    if (own := read_quantized(path)) and own.kept_for:
        original.integers = lambda: imported(graph, shapes, in_float=False)
    return original


def _outputs(graph: Graph, signature: Signature, wanted: list[str] | None, path: Path) -> list[tuple[str, Value]]:
    """The outputs with their names, each name once."""
    names = {position: name for name, position in signature.outputs.items()}
    own = [names.get(position, value.name) for position, value in enumerate(graph.outputs)]
    own = [name if own.count(name) == 1 else f"{name or 'output'}_{n}" for n, name in enumerate(own)]
    if not own:
        raise InputError(f"{path} has no output. Convert or download it again.")
    outputs = dict(zip(own, graph.outputs, strict=True))
    known = {value.name: value for value in graph.producers()} | outputs
    for name in set(wanted or ()) - known.keys():
        raise InputError(f"model.outputs: {path} has no tensor '{name}'. {suggest(name, known)[:300]}")
    return [(name, known[name]) for name in dict.fromkeys(wanted or outputs)]


def _part(whole: Graph, chosen: Graph, outputs: list[Value]) -> Graph:
    """The ops that these outputs need. Other subgraphs keep their places if an op may name one by its position."""
    needed, kept = set(outputs), []
    for op in reversed(chosen.ops):
        if needed.intersection(op.outputs) or not op.outputs:
            needed.update(op.inputs)
            kept.append(op)
    inputs = [value for value in chosen.inputs if value in needed]
    part = replace(chosen, other_subgraphs=whole.other_subgraphs).excerpt(kept[::-1], inputs, outputs)
    for each in part.other_subgraphs:
        each.signatures = []
    return part


def _require_builtin_ops(graph: Graph, path: Path) -> None:
    varying = set(graph.inputs)
    for each in graph.ops:
        varying.update(each.outputs if varying.intersection(each.inputs) else ())
    for op in (op for op in custom_ops(graph) if op.code != MEDIAPIPE_TRANSPOSE_CONV):
        if op.code in _COMPILED_FOR:
            raise InputError(
                f"{path} is compiled for {_COMPILED_FOR[op.code]}. Name the file that it was compiled from."
            )
        before = ",".join(f'"{value.name}"' for value in op.inputs if value in varying)
        cut = f"End the model before it with 'model.outputs=[{before}]', or"
        if op.code.startswith("Flex"):
            raise InputError(
                f"{path} has TensorFlow's own op {op.code.removeprefix('Flex')}, which LiteRT cannot run. {cut} name "
                "the Keras model or the SavedModel that the file was made from."
            )
        raise InputError(
            f"{path} has the custom op {op.code}, which LiteRT cannot run, so nothing could be verified. {cut} "
            "convert the model again without it."
        )


def _applied_scale(graph: Graph, value: Value) -> tuple[float, int] | None:
    scale, readers = scale_of(value), graph.consumers()[value]
    return (scale.scale, scale.zero_point) if scale and not all(isinstance(op, ops.Cast) for op in readers) else None


def _real(stored: np.ndarray, value: Value) -> np.ndarray:
    if scale := scale_of(value):
        return scale.dequantize(stored)
    return stored.astype(np.float32) if stored.dtype == np.float16 else stored
