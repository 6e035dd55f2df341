"""Prepares an INT8 model for the Edge TPU, and compiles it."""

import shutil
from pathlib import Path

from edgebake.contract import Contract
from edgebake.devices.edgetpu.analysis import analyse
from edgebake.devices.edgetpu.compiler import compile_model
from edgebake.devices.edgetpu.locate import Compiler
from edgebake.devices.edgetpu.options import CompilerOptions
from edgebake.devices.edgetpu.prepare import prepare
from edgebake.files import read_json, write_json
from edgebake.job import Job
from edgebake.tflite.attachments import attach
from edgebake.tflite.finishing import write_model
from edgebake.tflite.flatbuffer import Graph


def prepare_model(job: Job) -> None:
    graph = Graph.read(job.inputs["model"])
    rewrites = prepare(graph, approximate=job.params["approximate"])
    analysis = analyse(graph, multiple_subgraphs=job.params["multiple_subgraphs"])
    if blockers := analysis["blockers"]:
        first = blockers[0]
        job.warnings.append(
            f"{len(blockers)} ops cannot run on the Edge TPU, first {first['op']} at {first['tensor']}: "
            f"{first['reason']} {first['remedy']}"
        )
    details = read_json(job.inputs["details"]) | {"rewrites": rewrites, "analysis": analysis}
    write_model(graph, Contract.read(job.inputs["contract"]), job.out, **details)


def compile_prepared(job: Job) -> None:
    contract, beside = Contract.read(job.inputs["contract"]), job.out / "beside"
    options = CompilerOptions(**job.params["options"], co_compile=tuple(job.group("other").values()))
    compiler = Compiler(Path(job.inputs["compiler"]), job.params["version"])
    beside.mkdir()
    compilation = compile_model(compiler, job.inputs["model"], beside, options)
    print(compilation.output)
    shutil.move(compilation.files[0], job.out / "model.tflite")
    attach(job.out / "model.tflite", {"edgebake.json": contract.to_json()})  # the compiler drops all metadata
    write_json(job.out / "details.json", read_json(job.inputs["details"]) | {"edgetpu": compilation.report})
    contract.write(job.out)
