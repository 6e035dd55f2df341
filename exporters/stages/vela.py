"""Compiles an INT8 model for an Ethos-U."""

from edgebake.contract import Contract
from edgebake.devices.vela.compiler import compile_model
from edgebake.devices.vela.options import VelaOptions
from edgebake.files import read_json, write_json
from edgebake.job import Job


def compile_prepared(job: Job) -> None:
    compilation = compile_model(
        job.inputs["model"], job.out, VelaOptions(**job.params, config=str(job.inputs["config"]))
    )
    print(compilation.output)
    compilation.file.rename(job.out / "model.tflite")
    write_json(job.out / "details.json", read_json(job.inputs["details"]) | {"vela": compilation.report})
    Contract.read(job.inputs["contract"]).write(job.out)
