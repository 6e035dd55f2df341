"""Exports and converts a module in this process, which is much quicker than a build."""

import numpy as np
import torch

from edgebake.compiler.onnx.evaluating import relative_error
from edgebake.compiler.onnx.slimming import slimmed
from edgebake.config.sections import Exporter
from edgebake.data.samples import example_inputs
from edgebake.records.contract import Contract, Tensor
from edgebake.sources.pytorch.export_attempts import Export
from edgebake.sources.pytorch.inference_form import plain_copy, set_inference_mode
from edgebake.sources.pytorch.loaded import flatten
from edgebake.sources.pytorch.patching import Exportable
from edgebake.sources.pytorch.tracing import routes
from edgebake.sources.pytorch.wrappers import compilation
from tools.conformance import run_with, to_graph


class Net(torch.nn.Module):
    """A module of these parts, whose forward is a function of the module and the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def results(module, inputs):
    with torch.no_grad(), compilation("force_eager"):
        return [y.numpy() for _, y in flatten(module(*(x.clone() for x in inputs)))]


def export(module, *inputs, exporter="auto", opset=None, axes=None):
    """The best attempt for inputs like these. As in a build, the module is traced on noise."""
    set_inference_mode(module)
    given = [Tensor(f"x{n}", list(x.shape), x.numpy().dtype.name) for n, x in enumerate(inputs)]
    outputs = [Tensor(f"y{n}", list(y.shape)) for n, y in enumerate(results(module, inputs))]
    contract, copy = Contract(given, outputs, outputs), Exportable(plain_copy(module), lambda y: y).eval()
    with compilation("force_eager"):
        return Export(copy, contract, example_inputs(contract), axes or {}).best(routes(Exporter(exporter), opset))


def converted(module, *samples, limit=2e-5, **settings):
    """Asserts that the TFLite file computes what the module does, and gives the attempt and the graph."""
    attempt = export(module, *samples[0], **settings)
    assert attempt.is_right, attempt.failure or attempt.error
    model = slimmed(attempt.model)
    graph, _ = to_graph(model, [x.numpy() for x in samples[0]], may_fix=False)
    for sample in samples:
        found = run_with("tflite", graph, [np.ascontiguousarray(x.numpy()) for x in sample])
        for expected, y in zip(results(module, sample), found, strict=True):
            assert relative_error(expected, y) < limit
    return attempt, graph
