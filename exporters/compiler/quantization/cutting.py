"""Writes an integer model, with its float front and tail as files of their own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...records.contract import Contract, HeadForm, Piece, Tensor
from ..tflite.finishing import write_file
from ..tflite.flatbuffer import Graph
from .io_types import set_input_type, set_output_type


def cut(
    whole: Graph, contract: Contract, front: set[int], tail: set[int], io: str, stem: Path
) -> tuple[Graph, Contract]:
    """Writes the pieces of a model with float inputs and outputs, and returns its body. That has `io` for its ends."""
    front, tail = _closed(whole, front, tail)
    inner = [op for op in whole.ops if op.outputs[0] not in front | tail]
    ops = {"front": [op for op in whole.ops if op.outputs[0] in front], "body": inner}
    ops["tail"] = [op for op in whole.ops if op.outputs[0] in tail]
    inputs = {name: _inputs(whole, own) for name, own in ops.items()}
    ends = dict(zip(whole.main.outputs, contract.outputs, strict=True))
    described = ends | dict(zip(whole.main.inputs, contract.inputs, strict=True))
    parts = {}
    for name, own in ops.items():
        wanted = {*ends, *(tensor for other in ops if other != name for tensor in inputs[other])}
        parts[name] = whole.excerpt(own, inputs[name], [t for op in own for t in op.outputs if t in wanted])
        for position, tensor in enumerate(t for t in parts[name].main.outputs if t not in described):
            described[tensor] = Tensor(f"{'front' if name == 'front' else 'raw'}/{position}", whole.shape(tensor))
    pieces = {
        name: Piece([described[t] for t in part.main.inputs], [described[t] for t in part.main.outputs])
        for name, part in parts.items()
    }
    body = parts.pop("body")
    before = [*body.main.inputs, *body.main.outputs]
    set_input_type(body, io)
    set_output_type(body, io)
    stored = dict(zip(before, [*body.main.inputs, *body.main.outputs], strict=True))
    contract = replace(contract, body=pieces["body"], head=HeadForm.raw if tail else contract.head)
    for name, part in ((name, part) for name, part in parts.items() if part.ops):
        _meet(part, body, {real: twin for real, twin in stored.items() if body.dtype(twin) != whole.dtype(real)})
        stem.parent.mkdir(exist_ok=True)
        path = stem.with_name(f"{stem.name}_{name}.tflite")
        written = write_file(part, contract.of(pieces[name]), path)
        setattr(contract, name, Piece(written.inputs, written.outputs, path.name))
    return body, contract


def _closed(graph: Graph, front: set[int], tail: set[int]) -> tuple[set[int], set[int]]:
    """Adds the ops that were put inside either since it was chosen. The files can only run one after another."""
    front, tail, from_tail, for_front = set(front), set(tail), set[int](), set[int]()
    for op in graph.ops:
        if op.outputs[0] in tail or from_tail.intersection(op.inputs):
            tail.add(op.outputs[0])
            from_tail.update(op.outputs)
    for op in reversed(graph.ops):
        if op.outputs[0] in front or for_front.intersection(op.outputs):
            front.add(op.outputs[0])
            for_front.update(op.inputs)
    return front, tail


def _inputs(graph: Graph, ops: list[Any]) -> list[int]:
    read = {tensor for op in ops for tensor in op.inputs if tensor >= 0 and not graph.is_constant(tensor)}
    outside = read - {tensor for op in ops for tensor in op.outputs}
    in_order = [*graph.main.inputs, *(tensor for op in graph.ops for tensor in op.outputs)]
    return [tensor for tensor in in_order if tensor in outside]


def _meet(part: Graph, body: Graph, stored: dict[int, int]) -> None:
    """A float piece reads and writes the body's integers, so that a caller only has to pass them on."""

    def twin(real: int) -> int:
        like = stored[real]
        return part.add_tensor(body.name(like), body.shape(like), body.dtype(like), body.tensors[like].quantization)

    for position, real in enumerate(part.main.inputs):
        if real in stored:
            part.main.inputs[position] = twin(real)
            part.ops.insert(0, part.new_op("DEQUANTIZE", [part.main.inputs[position]], [real], 2))
    for position, real in enumerate(part.main.outputs):
        if real in stored:
            part.main.outputs[position] = twin(real)
            part.ops.append(part.new_op("QUANTIZE", [real], [part.main.outputs[position]]))
