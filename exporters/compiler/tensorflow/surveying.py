"""Lists every node that the lowering has no ops for, where a conversion would stop at the first that fails."""

import contextlib

import onnx

from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.files import write_json
from ...records.survey import grouped
from ..onnx.evaluating import evaluate
from ..onnx.faults import Fault
from ..onnx.reference import Arrays
from .lowering.lowering import Lowering
from .settling import Function, as_variables


def find_unlowered(job: Job) -> None:
    contract, found = Contract.read(job.inputs["contract"]), []

    def standing_in(alone: onnx.ModelProto, example: Arrays) -> Function:
        found.append((alone.graph.node[0].op_type, alone.graph.node[0].name))
        return lambda _: as_variables(list(evaluate(alone, example).values()))

    lowering = Lowering(onnx.load(job.inputs["model"]), standing_in)
    with contextlib.suppress(Fault):  # the conversion itself tells of that
        lowering(as_variables(encode_inputs(example_inputs(contract), contract)))
    write_json(job.out / "obstacles.json", grouped(found))
