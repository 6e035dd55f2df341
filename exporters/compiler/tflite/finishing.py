"""Gives a converter's flatbuffer the source model's names and order, and reads its contract back from it."""

import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.contract import Contract, Piece, Tensor
from ...records.devices import Analysis
from ...records.errors import StageError
from ...records.files import write_json
from ...records.manifest import Details
from ...records.runtimes import parse_release
from .accumulators import refuse_overflow
from .flatbuffer import Graph
from .grouped import grouped_conv_as_depthwise
from .naming import METADATA_NAME, output_origins
from .precision import WEIGHTED, summarize
from .requirements import guard, min_runtime
from .rewriting import apply
from .versions import set_versions

_LAYER = re.compile(r"\bnode(\d+)_\d+/")
_WEIGHTED_IN_ONNX = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def adopt(graph: Graph, contract: Contract, nodes: list[dict[str, str]]) -> None:
    """For a file fresh from the converter. One from a bare graph has no signature, and is in order already."""
    for signature in graph.model.signatureDefs or []:
        for side, entries in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            indices = {entry.name.decode(): entry.tensorIndex for entry in entries}
            setattr(graph.main, side, [indices[tensor.node] for tensor in getattr(contract, side)])
    origins = {}
    for op in graph.ops:
        # An output of the graph has lost its name, but the op's constants and its input have not.
        sources = op.outputs if op.outputs[0] not in graph.main.outputs else [*op.inputs[1:2], op.inputs[0]]
        candidates = [int(index) for tensor in sources if tensor >= 0 for index in _LAYER.findall(graph.name(tensor))]
        origins[id(op)] = _origin(graph.op_name(op), candidates, nodes)
    seen: Counter[str] = Counter()
    for index, tensor in enumerate(graph.tensors):
        tensor.name = f"constant_{index}".encode()
    for op in graph.ops:
        for tensor in op.outputs:
            name = origins[id(op)]
            graph.tensors[tensor].name = (f"{name}_{seen[name]}" if seen[name] else name).encode()
            seen[name] += 1
    # onnx2tf writes some depthwise convolutions as grouped ones, which are slower and which NPUs refuse.
    apply(graph, ["CONV_2D"], grouped_conv_as_depthwise)


def _origin(op_name: str, candidates: list[int], nodes: list[dict[str, str]]) -> str:
    if not candidates:
        return f"/{op_name}"
    chosen = candidates[0]
    if op_name in WEIGHTED:  # its name starts with that of the activation that was fused into it
        chosen = max((i for i in candidates if i <= chosen and nodes[i]["op"] in _WEIGHTED_IN_ONNX), default=chosen)
    return f"{nodes[chosen]['module']}/{nodes[chosen]['op']}"


def write_model(
    graph: Graph,
    contract: Contract,
    folder: Path,
    details: Details | None = None,
    metadata: dict[bytes, bytes] | None = None,
    analyse: Callable[[Graph], Analysis] | None = None,
) -> Details:
    """Writes the file, its contract and its details. Its front and tail, if any, are in the folder `beside` by now.

    `analyse` is given the file as it was written, so that it finds what `edgebake inspect` will.
    """
    own = write_file(graph, contract.of(contract.body), folder / "model.tflite", metadata)
    summary = summarize(graph)
    needs = [min_runtime(Graph.read(folder / "beside" / piece.file)) for piece in contract.pieces]
    if needs and summary.min_runtime and all(needs):
        summary.min_runtime = max(summary.min_runtime, *map(str, needs), key=parse_release)
    if contract.body:
        own = _with_body(contract, Piece(own.inputs, own.outputs))
    own.write(folder)
    details = msgspec.structs.replace(details or Details(), graph=summary)
    if analyse:
        details.analysis = analyse(Graph.read(folder / "model.tflite"))
    write_json(folder / "details.json", details)
    return details


def _with_body(contract: Contract, body: Piece) -> Contract:
    inputs = {tensor.name: tensor for tensor in body.inputs}
    outputs = {tensor.name: tensor for piece in (*contract.pieces, body) for tensor in piece.outputs}
    return replace(
        contract,
        inputs=[inputs.get(tensor.name, tensor) for tensor in contract.inputs],
        outputs=[outputs.get(tensor.name, tensor) for tensor in contract.outputs],
        body=body,
    )


def write_file(graph: Graph, contract: Contract, path: Path, metadata: dict[bytes, bytes] | None = None) -> Contract:
    """Inputs and outputs get the contract's names, in the file and in its signature. Returns what the file has."""
    if len(graph.main.inputs) != len(contract.inputs) or len(graph.main.outputs) != len(contract.outputs):
        raise StageError("The converter changed the number of inputs or outputs.")
    origins = output_origins(graph)
    for index, tensor in zip(graph.main.outputs, contract.outputs, strict=True):
        origins.setdefault(tensor.name, graph.name(index))
    signature = schema.SignatureDefT()
    signature.signatureKey, signature.inputs, signature.outputs = b"serving_default", [], []
    sides: dict[str, list[Tensor]] = {}
    for side in ("inputs", "outputs"):
        sides[side] = []
        for index, tensor in zip(getattr(graph.main, side), getattr(contract, side), strict=True):
            entry = schema.TensorMapT()
            entry.name, entry.tensorIndex = tensor.name.encode(), index
            getattr(signature, side).append(entry)
            sides[side].append(_describe(graph, index, tensor))
    graph.model.signatureDefs = [signature]
    graph.model.metadata = []
    for name, content in {METADATA_NAME: json.dumps({"origins": origins}).encode(), **(metadata or {})}.items():
        graph.model.metadata.append(schema.MetadataT(name=name, buffer=len(graph.model.buffers)))
        graph.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
    graph.drop_unused()
    refuse_overflow(graph)
    set_versions(graph)
    guard(graph)
    path.write_bytes(graph.to_bytes())
    return replace(contract, inputs=sides["inputs"], outputs=sides["outputs"])


def _describe(graph: Graph, index: int, tensor: Tensor) -> Tensor:
    graph.tensors[index].name = tensor.name.encode()
    scales = graph.scales(index)
    scale, zero_point = (float(scales[0]), graph.zero_point(index)) if len(scales) else (None, None)
    return replace(tensor, node=None, dtype=graph.dtype(index), scale=scale, zero_point=zero_point)
