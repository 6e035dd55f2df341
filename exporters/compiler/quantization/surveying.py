"""Lists the ops that have no integer kernel. That needs no samples."""

from ...engine.stage import Job
from ...records.files import write_json
from ...records.survey import grouped
from ..tflite.flatbuffer import Graph
from .given_grids import adopt_grids
from .preparing import prepared
from .rules import without_kernel


def find_unquantized(job: Job) -> None:
    adopt_grids(graph := prepared(Graph.read(job.inputs["model"])))
    places = [(graph.op_name(op), graph.name(op.outputs[0])) for op in without_kernel(graph)]
    write_json(job.out / "obstacles.json", grouped(places))
