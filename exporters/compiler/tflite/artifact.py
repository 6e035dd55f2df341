"""Writes a graph as a finished TFLite artifact: the file, its contract and its details."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from ...records.contract import Contract, Piece, Tensor
from ...records.devices import Analysis
from ...records.errors import StageError
from ...records.files import write_json
from ...records.manifest import Details, GraphSummary
from ...records.runtimes import parse_release
from ..ir.graph import Graph, Signature
from ..ir.summary import constant_bytes, float_ops
from ..ir.values import Value
from ..passes.accumulators import refuse_overflow
from .reader import read
from .runtimes import guards, min_runtime
from .writer import to_bytes


def write_model(
    graph: Graph,
    contract: Contract,
    folder: Path,
    details: Details | None = None,
    metadata: dict[str, bytes] | None = None,
    analyse: Callable[[Graph], Analysis] | None = None,
) -> Details:
    """Writes the file, its contract and its details. Its front and tail, if any, are in the folder `beside` by now.

    `analyse` is given the file as it was written, so that it finds what `edgebake inspect` will.
    """
    own = write_file(graph, contract.of(contract.body), folder / "model.tflite", metadata)
    summary = summarize(graph)
    needs = [min_runtime(each) for each in (graph, *(read(folder / "beside" / p.file) for p in contract.pieces))]
    summary.min_runtime = max(needs, key=parse_release)
    (_with_body(contract, Piece(own.inputs, own.outputs)) if contract.body else own).write(folder)
    details = msgspec.structs.replace(details or Details(), graph=summary)
    if analyse:
        details.analysis = analyse(read(folder / "model.tflite"))
    write_json(folder / "details.json", details)
    return details


def write_file(graph: Graph, contract: Contract, path: Path, metadata: dict[str, bytes] | None = None) -> Contract:
    """Gives the inputs and outputs the contract's names, writes the file, and returns the contract that it has."""
    if (len(graph.inputs), len(graph.outputs)) != (len(contract.inputs), len(contract.outputs)):
        raise StageError(
            "The conversion changed the number of inputs or outputs. Try another convert.method, such as onnx2tf."
        )
    inputs = list(map(_described, graph.inputs, contract.inputs))
    outputs = list(map(_described, graph.outputs, contract.outputs))
    positions = ({tensor.name: position for position, tensor in enumerate(side)} for side in (inputs, outputs))
    graph.signatures, graph.metadata = [Signature("serving_default", *positions)], dict(metadata or {})
    graph.unused = []
    if all(value.has_fixed_shape for value in graph.inputs):  # an open graph was checked at its example
        refuse_overflow(graph)
    path.write_bytes(stamped(graph))
    return replace(contract, inputs=inputs, outputs=outputs)


def stamped(graph: Graph) -> bytes:
    """The graph's flatbuffer, which says what release it needs, and which earlier ones refuse if they must."""
    stamp = f"{min_runtime(graph)}.0".encode().ljust(16, b"\0")
    return to_bytes(replace(graph, metadata=graph.metadata | {"min_runtime_version": stamp}), required=guards(graph))


def summarize(graph: Graph) -> GraphSummary:
    """The figures that a manifest gives of a file."""
    counts = dict(sorted(Counter(op.name for op in graph.ops).items()))
    return GraphSummary(counts, len(float_ops(graph)), constant_bytes(graph), min_runtime(graph))


def _described(value: Value, tensor: Tensor) -> Tensor:
    value.name, found = tensor.name, value.quantization
    scale, zero_point = (found.scale, found.zero_point) if found else (None, None)
    return replace(tensor, node=None, dtype=str(value.dtype), scale=scale, zero_point=zero_point)


def _with_body(contract: Contract, body: Piece) -> Contract:
    inputs = {tensor.name: tensor for tensor in body.inputs}
    outputs = {tensor.name: tensor for piece in (*contract.pieces, body) for tensor in piece.outputs}
    return replace(
        contract,
        inputs=[inputs.get(tensor.name, replace(tensor, node=None)) for tensor in contract.inputs],
        outputs=[outputs.get(tensor.name, tensor) for tensor in contract.outputs],
        body=body,
    )
