"""Runs the stages of a source that gives a graph in this process, which is far quicker than a build."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx

from edgebake.compiler.conversion.stages import convert_graph, graph_to_onnx
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.running import Session
from edgebake.config.compose import compose
from edgebake.engine.stage import Job
from edgebake.planner.source import ModelSpec, find_source, identify
from edgebake.records.contract import Contract


@dataclass
class Converted:
    source: Contract
    graph: Graph
    folder: Path
    warnings: list[str]

    def run(self, *inputs):
        return Session(self.graph).run(inputs)

    def run_as_onnx(self, *inputs):
        job = _run(graph_to_onnx, self.folder, _model_in(self.folder))
        return list(evaluate(onnx.load(job.out / "model.onnx"), inputs).values())

    def assert_gives(self, inputs, expected, atol=1e-5):
        """In LiteRT and in ONNX Runtime."""
        for found in (self.run(*inputs), self.run_as_onnx(*inputs)):
            for own, wanted in zip(found, expected, strict=True):
                np.testing.assert_allclose(own, wanted, atol=atol, rtol=0, strict=True)

    @property
    def op_names(self):
        return {op.name for op in self.graph.ops}


def convert(kind, path, *overrides):
    recipe = compose([f"model={kind}", f"model.path={path}", *overrides])
    find_source(recipe).check(recipe)
    files, spec = identify(recipe)
    folder = Path(tempfile.mkdtemp(dir=path.parent))
    described = _run(find_source(recipe).describe, folder, files, msgspec.convert(msgspec.to_builtins(spec), ModelSpec))
    job = _run(convert_graph, folder, _model_in(described.out), recipe.input.fold_normalization)
    source = Contract.read(described.out / "contract.json")
    return Converted(source, read(job.out / "model.tflite"), job.out, described.warnings + job.warnings)


def _model_in(folder):
    return {"model": folder / "model.tflite", "contract": folder / "contract.json"}


def _run(stage, folder, inputs, *params):
    job = Job(inputs, Path(tempfile.mkdtemp(dir=folder)))
    stage.run(job, *params)
    return job
