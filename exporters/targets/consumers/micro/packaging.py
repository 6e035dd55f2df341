"""Makes a file fit for TFLite Micro, and measures its arena."""

import shutil
from pathlib import Path

from ....compiler.ir.graph import Graph
from ....compiler.tflite.artifact import write_model
from ....compiler.tflite.reader import read
from ....compiler.tflite.writer import to_bytes
from ....engine.extras import how_to_install
from ....engine.stage import Job
from ....records.contract import Contract
from ....records.devices import Change, MicroReport
from ....records.errors import StageError
from ....records.files import read_record, write_json
from ....records.manifest import Details
from . import DISTRIBUTION, ethos_u, interpreter
from .arena import measure_arenas
from .rewrites import narrow_positions
from .support import TFLITE_MICRO, used_ops


def package(job: Job, interpreter_version: str | None) -> None:
    """Writes the artifact again, with the ops that TFLite Micro needs, and with its sizes among the details."""
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    model, details = job.out / "model.tflite", read_record(job.out / "details.json", Details)
    graph = read(model)
    if details.vela:
        details.rewrites = [*(details.rewrites or []), *prepare_compiled(graph, model)]
    else:
        details.rewrites = [*(details.rewrites or []), *narrow_positions(graph), *TFLITE_MICRO.prepare(graph)]
        details = write_model(graph, Contract.read(job.out / "contract.json"), job.out, details)
    if not interpreter_version:
        remedy = how_to_install([DISTRIBUTION])
        job.warnings.append(f"TFLite Micro is not installed, so the tensor arena was not measured. {remedy}")
    details.micro = sizes_of(model, interpreter_version)
    write_json(job.out / "details.json", details)


def sizes_of(model: Path, interpreter_version: str | None) -> MicroReport:
    """What firmware has to provide for the file. Raises StageError if TFLite Micro cannot load it."""
    used = used_ops(graph := read(model))
    try:
        arenas = measure_arenas(model.read_bytes()) if interpreter_version else {}
    except interpreter.Refusal as refusal:
        raise StageError(
            f"TFLite Micro refuses the file: {refusal} Replace that op in the model, or give it another precision with "
            "quant.rules."
        ) from refusal
    return MicroReport(
        arena_bytes=max(arenas.values(), default=None),
        arena_by_kernels=arenas,
        fast_memory_bytes=max((value.size for _, value in ethos_u.fast_scratch(graph)), default=0),
        flash_bytes=model.stat().st_size,
        ops=used,
        interpreter=interpreter_version,
    )


def prepare_compiled(graph: Graph, model: Path) -> list[Change]:
    """Rewrites the ops that Vela left on the CPU, and leaves it to TFLite Micro to place the fast scratch memory.

    The file is replaced only if that changes anything. Every other tensor stays where Vela put it.
    """
    offsets, fast = ethos_u.read_offsets(graph), ethos_u.fast_scratch(graph)
    if (changes := TFLITE_MICRO.prepare(graph)) or fast:
        ethos_u.write_offsets(graph, {tensor: offset for tensor, offset in offsets.items() if tensor not in fast})
        model.write_bytes(to_bytes(graph))
    return changes
