"""Gives an integer model its inputs and outputs, and cuts its float front and tail off into files of their own."""

from dataclasses import replace
from pathlib import Path

from ...records.contract import Contract, HeadForm, Piece, Tensor
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from ..tflite.artifact import write_file


def set_input_type(graph: Graph, dtype: str) -> None:
    """Gives this type to the float inputs that are only quantized to 8 bits."""
    consumers = graph.consumers()
    for position, value in enumerate(graph.inputs):
        match consumers[value]:
            case [ops.Quantize(result=stored)] if dtype == "uint8" and stored.dtype != "int16":
                value.retype(stored.quantized.retyped(dtype))
            case [ops.Quantize(result=stored) as op] if dtype == "int8" and stored.dtype != "int16":
                graph.inputs[position] = stored
                graph.ops.remove(op)


def set_output_type(graph: Graph, dtype: str) -> None:
    """Gives this type to the float outputs that are computed in 8 bits."""
    producers, consumers = graph.producers(), graph.consumers()
    for position, value in enumerate(graph.outputs):
        if not isinstance(op := producers.get(value), ops.Dequantize) or consumers[value] or op.x.dtype == "int16":
            continue
        if dtype == "uint8" and op in graph.ops:
            value.retype(op.x.quantized.retyped(dtype))
            graph.ops[graph.ops.index(op)] = ops.Quantize(op.inputs, outputs=op.outputs, origin=op.origin)
        elif dtype == "int8" and op.x not in (*graph.inputs, *graph.outputs):
            graph.outputs[position] = op.x
            graph.ops.remove(op)


def cut(
    whole: Graph, contract: Contract, front: set[Value], tail: set[Value], io: str, stem: Path
) -> tuple[Graph, Contract]:
    """Writes the front and the tail of a model with float ends. Returns its body, whose ends have the type `io`."""
    members = _partition(whole, front, tail)
    inputs = {name: _inputs(whole, own) for name, own in members.items()}
    ends = dict(zip(whole.outputs, contract.outputs, strict=True))
    described = ends | dict(zip(whole.inputs, contract.inputs, strict=True))
    parts, pieces = {}, {}
    for name, own in members.items():
        wanted = {*ends, *(value for other in members if other != name for value in inputs[other])}
        part = parts[name] = whole.excerpt(own, inputs[name], [v for op in own for v in op.outputs if v in wanted])
        for position, value in enumerate(v for v in part.outputs if v not in described):
            described[value] = Tensor(f"{'front' if name == 'front' else 'raw'}/{position}", value.shape)
        pieces[name] = Piece([described[v] for v in part.inputs], [described[v] for v in part.outputs])
    body = parts.pop("body")
    before = [(value, value.dtype) for value in (*body.inputs, *body.outputs)]
    set_input_type(body, io)
    set_output_type(body, io)
    pairs = zip(before, [*body.inputs, *body.outputs], strict=True)
    stored = {real: value for (real, dtype), value in pairs if value.dtype != dtype}
    contract = replace(contract, body=pieces["body"], head=HeadForm.raw if members["tail"] else contract.head)
    for name, part in ((name, part) for name, part in parts.items() if part.ops):
        _convert_ends(part, stored)
        stem.parent.mkdir(exist_ok=True)
        written = write_file(part, contract.of(pieces[name]), path := stem.with_name(f"{stem.name}_{name}.tflite"))
        setattr(contract, name, Piece(written.inputs, written.outputs, path.name))
    return body, contract


def _partition(graph: Graph, front: set[Value], tail: set[Value]) -> dict[str, list[Op]]:
    """The ops of each file. Those that were put inside the front or the tail since it was chosen stay with it."""
    from_tail, for_front, first, last = set[Value](), set[Value](), list[Op](), list[Op]()
    for op in graph.ops:
        if op.result in tail or from_tail.intersection(op.inputs):
            last.append(op)
            from_tail.update(op.outputs)
    for op in reversed(graph.ops):
        if op.result in front or for_front.intersection(op.outputs):
            first.append(op)
            for_front.update(op.inputs)
    outside = {*first, *last}
    return {"front": first[::-1], "body": [op for op in graph.ops if op not in outside], "tail": last}


def _inputs(graph: Graph, part: list[Op]) -> list[Value]:
    outside = {value for op in part for value in op.inputs} - {value for op in part for value in op.outputs}
    return [value for value in (*graph.inputs, *graph.producers()) if value in outside]


def _convert_ends(part: Graph, stored: dict[Value, Value]) -> None:
    """Makes a float piece read and write the body's integers, so that a caller only has to pass them on."""
    producers, consumers = part.producers(), part.consumers()
    for position, real in enumerate(part.inputs):
        if real in stored:
            part.inputs[position] = value = part.new_value(real.dims, stored[real].quantized)
            part.ops.insert(0, ops.Dequantize([value], outputs=[real], origin=consumers[real][0].origin))
    for position, real in enumerate(part.outputs):
        if real in stored:
            builder = Builder(part, producers[real].origin)
            part.outputs[position] = builder.add(ops.Quantize([real]), stored[real].quantized)
