"""Drives Vela, and counts what it mapped from the files themselves."""

import csv
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...compiler.ir.graph import Graph
from ...compiler.tflite.reader import read
from ...records.devices import Unmapped, VelaReport
from ...records.errors import InputError, StageError
from ..devices.process import run_group
from .options import VelaOptions, check_vela

CUSTOM_OP = "ethos-u"
DEADLINE_SECONDS = 1800
_MEMORIES = ("sram", "dram", "on_chip_flash", "off_chip_flash")
_REFUSAL = re.compile(r"^Warning \(supported operators\).*? ofm: '(.*)'\n+Reason: (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class VelaCompilation:
    file: Path
    report: VelaReport
    output: str  # what Vela printed


def compile_model(model: Path, out: Path, options: VelaOptions) -> VelaCompilation:
    """Writes `<stem>_vela.tflite` into `out`. A run that maps nothing returns, with a `mapped_share` of 0."""
    version, source = check_vela(options), read(model)
    if any(op.name == CUSTOM_OP for op in source.ops):
        raise InputError(f"{model} is already compiled by Vela. Name the INT8 file it was made from.")
    with tempfile.TemporaryDirectory(prefix="edgebake-vela-") as scratch:
        folder = Path(scratch)
        shutil.copyfile(model, folder / "model.tflite")
        argv = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--output-dir", ".", *options.flags()]
        run = run_group(argv, folder, DEADLINE_SECONDS)
        written, tables = folder / "model_vela.tflite", list(folder.glob("model_summary_*.csv"))
        if run.status != 0 or not written.is_file() or not tables:
            ending = f"was stopped after {DEADLINE_SECONDS} s" if run.status is None else f"exited with {run.status}"
            raise StageError(
                f"Vela {ending} and left no compiled model. Check that vela.accelerator, vela.system_config and "
                f"vela.memory_mode fit together.\nIts output ends:\n{run.tail()}"
            )
        figures = next(csv.DictReader(tables[0].read_text().splitlines()))
        out.mkdir(parents=True, exist_ok=True)
        file = Path(shutil.copyfile(written, out / f"{model.stem}_vela.tflite"))

    compiled, total, seconds = read(file), len(source.ops), float(figures["inference_time"])
    unmapped = list(_on_cpu(source, compiled, dict(_REFUSAL.findall(run.output))))
    subgraphs = len(compiled.ops) - len(unmapped)
    # In ops of the source model. Vela's own percentages count its internal passes, of which one op can be dozens.
    mapped = max(total - len(unmapped), 0) if subgraphs else 0
    report: VelaReport = {
        "compiler_version": version,
        "accelerator": options.accelerator,
        "system_config": figures["system_config"],
        "memory_mode": figures["memory_mode"],
        "ops_total": total,
        "ops_mapped": mapped,
        "mapped_share": mapped / total if total else 0.0,
        "subgraphs": subgraphs,
        "unmapped": unmapped,
        "memory": {f"{name}_bytes": round(float(figures[f"{name}_memory_used"]) * 1024) for name in _MEMORIES},
        "macs": int(float(figures["nn_macs"])),
        # Vela's model of the NPU: it leaves out the ops on the CPU.
        "estimated_npu_ms": round(seconds * 1000, 6) if subgraphs and math.isfinite(seconds) else None,
    }
    return VelaCompilation(file, report, run.output)


def _on_cpu(source: Graph, compiled: Graph, reasons: dict[str, str]) -> Iterator[Unmapped]:
    originals = {op.result.name: op for op in source.ops if op.outputs}
    for op in compiled.ops:
        if op.name != CUSTOM_OP:
            name = op.place["tensor"]
            yield {**originals.get(name, op).place, "reason": reasons.get(name, "Vela gave no reason")}
