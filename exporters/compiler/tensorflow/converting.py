"""ONNX to one TensorFlow graph: by our lowering, or else by onnx2tf."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf

from ...config.sections import ConvertMethod
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...patches.shims.registry import GRAPHSURGEON, ONNX2TF, shimmed
from ...records.contract import Contract, Conversion, Tensor
from ...records.errors import InputError, StageError
from ...records.files import read_json, write_json
from ..onnx.faults import Fault
from ..onnx.lengths import with_fixed_rows
from ..onnx.modules import node_table
from ..onnx.passes import run_passes
from ..onnx.preparing import preparations
from ..onnx.reference import Reference
from .attempts import Attempt, closest
from .delegation import delegated
from .elsewhere import with_interpreter
from .layouts import Layout, artifact_layouts
from .lowering.lowering import VariableShape
from .lowering.tensors import LaidOut
from .methods import Method, with_lowering, with_onnx2tf
from .repairing import ROUNDING, Trial
from .replacements import read_rules
from .saving import read_graph, write_graph, write_saved_model
from .settling import Function


def convert(
    job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None, *, may_be_bare: bool
) -> None:
    """Writes a bare graph if it may and no Keras layer is in it, and otherwise a SavedModel."""
    source = Contract.read(job.inputs["contract"])
    if varying := [tensor.name for tensor in source.outputs if tensor.varies]:
        raise InputError(
            f"The length of {varying[0]} depends on the input, and TensorFlow and TFLite artifacts have fixed shapes. "
            "Use targets=[onnx], or cut the graph before that point with model.outputs."
        )
    model = onnx.load(job.inputs["model"])
    reference = Reference(model, encode_inputs(example_inputs(source), source), source.outputs)
    skipped = [*skip_rewrites, *read_json(job.inputs["left_out"])]
    with shimmed(GRAPHSURGEON) as job.shims:
        prepared = run_passes(model, preparations(skipped), reference.error_of_model)
    job.warnings += prepared.warnings
    trial, source = _with_fixed_lengths(Trial(prepared.model, reference), source)
    attempts = trial.attempts(_methods(job, trial.model, method, python))
    chosen, wrong_node = _choose(attempts, trial, job, method)
    assert chosen.converted
    inputs, outputs = as_converted(source, artifact_layouts(trial.model, source))
    concrete = traced(chosen.converted.function, inputs, outputs)
    if may_be_bare and not chosen.converted.uses_keras:
        write_graph(concrete, job.out / "saved_model")
    else:
        write_saved_model(concrete, _specs(inputs), [str(tensor.node) for tensor in outputs], job.out / "saved_model")
    write_json(job.out / "nodes.json", node_table(trial.model))
    fault = attempts[0].problem.to_dict() if isinstance(attempts[0].problem, Fault) else None
    conversion = Conversion(method=chosen.name, rewrites=prepared.kept, fault=fault)
    replace(source, inputs=inputs, outputs=outputs, conversion=conversion, wrong_node=wrong_node).write(job.out)


def save_bare_graph(earlier: Path, folder: Path) -> None:
    """The SavedModel of a graph that has been converted already."""
    contract = Contract.read(earlier / "contract.json")
    graph, inputs, outputs = read_graph(earlier / "saved_model", len(contract.outputs))

    def call(*tensors: Any) -> list[Any]:
        feeds = dict(zip(inputs, tensors, strict=True))
        return tf.graph_util.import_graph_def(graph, feeds, [f"{name}:0" for name in outputs], name="model")

    specs = _specs(contract.inputs)
    concrete = tf.function(call, autograph=False).get_concrete_function(*specs)
    write_saved_model(concrete, specs, [str(tensor.node) for tensor in contract.outputs], folder)


def _specs(inputs: list[Tensor]) -> list[Any]:
    return [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.node) for tensor in inputs]


def traced(function: Function, inputs: list[Tensor], outputs: list[Tensor]) -> Any:
    """A concrete function that takes and gives these tensors."""

    def call(*tensors: Any) -> list[Any]:
        results = function([LaidOut.of(x, t.permutation) for x, t in zip(tensors, inputs, strict=True)])
        return [tf.cast(y.arranged(t.permutation), t.dtype) for y, t in zip(results, outputs, strict=True)]

    return tf.function(call, autograph=False).get_concrete_function(*_specs(inputs))


def _with_fixed_lengths(trial: Trial, source: Contract) -> tuple[Trial, Contract]:
    if source.restore or not (padded := with_fixed_rows(trial.model, trial.reference.example)):
        return trial, source
    reference = Reference(padded.model, trial.reference.example)
    outputs = [*source.outputs, Tensor(padded.model.graph.output[-1].name, [1], "int32")]
    outputs = [replace(tensor, shape=list(y.shape)) for tensor, y in zip(outputs, reference.expected, strict=True)]
    return Trial(padded.model, reference), replace(
        source, outputs=outputs, restore={"name": "rows", "axes": padded.axes}
    )


def _methods(
    job: Job, model: onnx.ModelProto, method: ConvertMethod, python: dict[str, str] | None
) -> dict[str, Method]:
    @contextlib.contextmanager
    def with_shims() -> Iterator[None]:  # they import onnx2tf, which takes seconds, so only once it is needed
        with shimmed(ONNX2TF) as job.shims:
            yield

    rules = read_rules(job.inputs["replacements"], model) if "replacements" in job.inputs else []
    classic = with_interpreter(python, rules) if python else with_onnx2tf(rules=rules)
    methods = {
        "direct": with_lowering(with_shims()(delegated)),
        "onnx2tf": with_shims()(classic),
        "onnx2tf_strict": with_shims()(with_onnx2tf(True, rules)),
    }
    if method != ConvertMethod.auto:
        return {method: methods[method]}
    is_asked_for = python or "replacements" in job.inputs
    return {"onnx2tf": methods["onnx2tf"]} | methods if is_asked_for else methods


def _choose(attempts: list[Attempt], trial: Trial, job: Job, method: ConvertMethod) -> tuple[Attempt, str | None]:
    """The best attempt, and what is wrong with it. One that is wrong is still kept, for verification to describe."""
    if not (best := closest(attempts)).problem or best.error <= ROUNDING:
        return best, None
    if isinstance(best.problem, VariableShape):
        raise StageError(best.problem.advice) from best.problem
    message = f"{'onnx2tf' if best.name.startswith('onnx2tf') else 'The lowering'} {best.problem}."
    if isinstance(best.problem, Fault):
        trial.save_reproducer(best, job.out / "evidence")
        message += " logs/fault.onnx reproduces it."
    message += " Change that part of the model, or cut it off or rewrite it (model.outputs, onnx.rewrites)"
    message += "." if method == ConvertMethod.auto else ", or allow other methods with convert.method=auto."
    if not best.converted:
        raise StageError(message) from best.problem
    job.warnings.append(message)
    return best, message


def as_converted(source: Contract, layouts: list[Layout]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and the outputs, with the names and the layouts that they have in TensorFlow's formats."""
    taken: set[str] = set()
    tensors = [_as_converted(*pair, taken) for pair in zip((*source.inputs, *source.outputs), layouts, strict=True)]
    return tensors[: len(source.inputs)], tensors[len(source.inputs) :]


def _as_converted(tensor: Tensor, layout: Layout, taken: set[str]) -> Tensor:
    node = re.sub(r"\W", "_", tensor.name, flags=re.ASCII)
    node = node if node[0].isalpha() else f"tensor_{node}"
    while node.lower() in taken:
        node += "_"
    taken.add(node.lower())
    order = layout.permutation
    return replace(
        tensor,
        node=node,
        shape=[tensor.shape[axis] for axis in order] if order else tensor.shape,
        layout=layout.name,
        permutation=order,
    )
