"""Makes a file fit for TFLite Micro, measures its arena, and writes it as C."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from ....compiler.ir import ops
from ....compiler.ir.graph import Graph
from ....compiler.tflite.artifact import write_model
from ....compiler.tflite.reader import from_bytes, read
from ....compiler.tflite.writer import to_bytes
from ....engine.stage import Job
from ....records.contract import Contract
from ....records.devices import MicroReport
from ....records.errors import StageError
from ....records.files import read_record, write_json
from ....records.manifest import Details
from ...vela.compiler import CUSTOM_OP
from . import INSTALL, interpreter
from .source_code import write_source
from .support import TFLITE_MICRO, used_ops

_MEMORY_PLAN = "OfflineMemoryAllocation"
_ETHOS_U_BYTES = 128, 16  # what its kernel asks for: once, and for each tensor


def package(job: Job, name: str, version: str | None) -> None:
    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    model, details = job.out / "model.tflite", read_record(job.out / "details.json", Details)
    if details.vela:  # which has planned the memory of every tensor
        model.write_bytes(_with_fast_scratch_apart(model.read_bytes()))
    graph = read(model)
    if not details.vela:
        details.rewrites = [*(details.rewrites or []), *TFLITE_MICRO.prepare(graph)]
        details = write_model(graph, Contract.read(job.out / "contract.json"), job.out, details)
    used = used_ops(graph)
    if not version:
        job.warnings.append(f"The arena was not measured, and TFLite Micro has not run the file. {INSTALL}")
    try:
        arena = _measure(graph, model) if version else None
    except interpreter.Refusal as refusal:
        raise StageError(f"TFLite Micro refuses the file: {refusal} Change that op, or its precision.") from refusal
    details.micro = MicroReport(arena_bytes=arena, flash_bytes=model.stat().st_size, ops=used, interpreter=version)
    write_json(job.out / "details.json", details)
    (job.out / "beside").mkdir(exist_ok=True)
    write_source(job.out / "beside", name, model.read_bytes(), Contract.read(job.out / "contract.json"), details.micro)


def _with_fast_scratch_apart(content: bytes) -> bytes:
    """Leaves it to TFLite Micro to place the scratch memory that Vela meant for a dedicated SRAM.

    Vela puts that at offset 0, like the other scratch memory. In one arena they would overlap, unless the program gives
    the driver memory of its own for it.
    """
    graph = from_bytes(content)
    if not (plan := graph.metadata.get(_MEMORY_PLAN)):
        return content
    fast = [op.inputs[3].id for op in graph.ops if op.name == CUSTOM_OP and op.inputs[3] != op.inputs[2]]
    edited = np.frombuffer(plan, "<i4").copy()
    edited[3:][fast] = -1  # a version and two counts, then an offset for each of the file's tensors
    return content.replace(plan, edited.tobytes())  # all else stays as Vela wrote it


def _measure(graph: Graph, model: Path) -> int:
    """The host has no Ethos-U kernel. To plan memory, any op serves that does not look at its tensors beforehand."""
    if not (on_npu := [op for op in graph.ops if isinstance(op, ops.Opaque) and op.name == CUSTOM_OP]):
        return interpreter.smallest_arena(model)
    once, each = _ETHOS_U_BYTES
    for op in on_npu:
        op.code, op.is_custom, op.custom_options = ops.Neg.builtin, False, b""
    with tempfile.TemporaryDirectory() as scratch:
        (planned := Path(scratch, model.name)).write_bytes(to_bytes(graph))
        return interpreter.smallest_arena(planned) + sum(once + each * len(op.inputs + op.outputs) for op in on_npu)
