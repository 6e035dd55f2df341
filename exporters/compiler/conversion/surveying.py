"""Finds the nodes that the lowering would leave to onnx2tf."""

import contextlib

import onnx

from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.files import write_json
from ...records.survey import grouped
from ..ir import ops
from ..ir.graph import Graph
from ..onnx.faults import Fault
from ..onnx.lowering.lowering import lower
from ..onnx.reference import Arrays
from .direct import stand_in


def find_unlowered(job: Job) -> None:
    """Writes their types and names."""
    contract, found = Contract.read(job.inputs["contract"]), []

    def note(alone: onnx.ModelProto, example: Arrays) -> Graph:
        found.append((alone.graph.node[0].op_type, alone.graph.node[0].name))
        return stand_in(alone, example, ops.Opaque([], code=found[-1][0], is_custom=True))

    example = encode_inputs(example_inputs(contract), contract)
    with contextlib.suppress(Fault):  # the conversion itself tells of that
        lower(onnx.load(job.inputs["model"]), example, [None] * len(example), [None] * len(contract.outputs), note)
    write_json(job.out / "obstacles.json", grouped(found))
