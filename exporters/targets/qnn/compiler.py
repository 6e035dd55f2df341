"""Compiles the QDQ file with the QNN provider, and finds the ops to blame when that fails."""

import bisect
import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import onnx

from ...compiler.ir import ops
from ...compiler.ir.builder import Builder
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.ir.values import Quantization
from ...compiler.onnx.writer.writing import read_files, to_onnx
from ...engine.code import tool_version
from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_json, read_record, write_json
from ...records.manifest import Details
from ..devices.process import run_group
from ..devices.qdq import as_unmapped, refusal, require_taken, traced
from . import provider
from .chips import FLAGSHIPS, Chip
from .support import HEXAGON

DEADLINE_SECONDS = 1800


@dataclass(frozen=True)
class Attempt:
    compiled: onnx.ModelProto | None
    refused: list[dict[str, str]]  # the nodes that the provider would have left to the CPU, as its trace has them
    error: str


def compile_qdq(job: Job, chip: Chip) -> None:
    """Writes the compiled model, which has the twin's inputs and outputs."""
    twin, graphs = job.inputs["twin"], [graph for graph, _ in read_files(job.inputs["quantized"])]
    require_taken(chip.name, HEXAGON, graphs)
    source = onnx.load(twin / "model.onnx")
    attempt = try_compiling(source, chip)
    if not attempt.compiled and not chip.soc_model:
        # Told only the NPU's version, the backend does without float16, which not every chip of that version has.
        flagship, number = FLAGSHIPS[chip.htp_arch]
        attempt = try_compiling(source, chip := replace(chip, soc_model=number))
        job.warnings.append(
            f"model_qnn.onnx needs a feature that not every Hexagon v{chip.htp_arch} has, such as float16, so it is "
            f"compiled for the {flagship}. If you have another chip, give its number with qnn.soc_model."
        )
    if not (compiled := attempt.compiled):
        raise diagnose(attempt, graphs, chip)
    contract, details = Contract.read(twin / "contract.json"), read_record(twin / "details.json", Details)
    onnx.helper.set_model_props(compiled, {p.key: p.value for p in (*compiled.metadata_props, *source.metadata_props)})
    onnx.save(compiled, job.out / "model.onnx")
    count = sum(len(graph.ops) for graph in graphs)
    details.npu = {
        "compiler_version": f"onnxruntime-qnn {tool_version('onnxruntime-qnn')}",
        "device": chip.name,
        "ops_total": count,
        "ops_mapped": count,  # or it would not have compiled
        "mapped_share": 1.0,
        "unmapped": [],
    }
    write_json(job.out / "details.json", details)
    contract.write(job.out)


def try_compiling(model: onnx.ModelProto, chip: Chip) -> Attempt:
    """Compiles a model for the NPU alone, or says why that failed."""
    with tempfile.TemporaryDirectory(prefix="edgebake-qnn-") as scratch:
        folder = Path(scratch)
        onnx.save(model, folder / provider.SOURCE)
        command = [sys.executable, "-P", "-m", provider.__name__, json.dumps(chip.provider_options)]
        run = run_group(command, folder, DEADLINE_SECONDS)
        print(run.output)
        if run.status is None:
            raise StageError(f"The QNN provider was stopped after {DEADLINE_SECONDS} s. Try a smaller input.size.")
        if run.status == 0:
            return Attempt(onnx.load(folder / provider.COMPILED), [], "")
        trace, error = folder / provider.TRACE, folder / provider.ERROR
        refused = read_json(trace)["unsupported_nodes"] if trace.is_file() else []
        return Attempt(None, refused, error.read_text("utf-8") if error.is_file() else f"It ended with {run.status}.")


def diagnose(failed: Attempt, graphs: list[Graph], chip: Chip) -> StageError:
    """Returns the error for a model that did not compile, with the ops that are to blame."""
    if failed.refused:
        # Once an op is refused, the conversions around it are left over too.
        own = [node for node in failed.refused if not node["op_type"].endswith("uantizeLinear")] or failed.refused
        reasons = (" ".join(node["reason"].split()).rstrip(".") + "." for node in own)
        return refusal(
            chip.name, [traced(graphs, n["op_type"], n["node_name"], r) for n, r in zip(own, reasons, strict=True)]
        )
    said = " ".join(failed.error.split()).rstrip(".")
    if not try_compiling(to_onnx(_trivial()), chip).compiled:
        return StageError(
            f"The QNN provider cannot compile even a trivial model for the {chip.name} on this machine: {said}. Check "
            "qnn.soc_model, and that onnxruntime-qnn suits the installed onnxruntime."
        )
    for graph in graphs:
        if op := _first_at_fault(graph, chip):
            return refusal(chip.name, [as_unmapped(op, f"The model compiles up to this op, and not with it ({said}).")])
    return StageError(f"The {chip.name} takes each part of this model, but not the whole: {said}. Try head=original.")


def _first_at_fault(graph: Graph, chip: Chip) -> Op | None:
    """Finds the shortest start of the graph that does not compile, since the backend's own error names no op."""

    def fails(last: int) -> bool:
        start, rest = graph.ops[: last + 1], graph.ops[last + 1 :]
        read, wanted = ({value for op in part for value in op.inputs} for part in (start, rest))
        outputs = [value for op in start for value in op.outputs if value in wanted or value in graph.outputs]
        part = replace(graph, inputs=[value for value in graph.inputs if value in read], ops=start, outputs=outputs)
        return not try_compiling(to_onnx(part), chip).compiled

    position = bisect.bisect_left(range(len(graph.ops)), True, key=fails)
    return graph.ops[position] if position < len(graph.ops) else None


def _trivial() -> Graph:
    """Returns a graph that any Hexagon runs."""
    graph = Graph()
    graph.inputs = [graph.new_value((1, 8), Quantization("int8", 0.1))]
    graph.outputs = [Builder(graph).add(ops.Relu(graph.inputs))]
    return graph
