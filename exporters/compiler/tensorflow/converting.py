"""ONNX to a TensorFlow graph, by the first method that gives the right values."""

import functools
import re
from dataclasses import replace
from typing import Any

import onnx
import tensorflow as tf

from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...patches.shims.registry import GRAPHSURGEON, ONNX2TF, shimmed
from ...records.contract import Contract, Conversion, Tensor
from ...records.errors import InputError, StageError
from ...records.files import write_json
from ..onnx.evaluating import TOLERANCE
from ..onnx.faults import Fault
from ..onnx.modules import module_path
from ..onnx.preparing import prepared
from .elsewhere import with_interpreter
from .layouts import artifact_permutation
from .lowering.tensors import LaidOut
from .methods import Method, with_lowering, with_onnx2tf
from .repairing import ROUNDING, Attempt, Trial
from .replacements import read_rules
from .saving import write_graph, write_saved_model


def convert(
    job: Job, method: str, skip_rewrites: list[str], python: dict[str, str] | None, *, try_direct: bool
) -> None:
    """Writes a SavedModel or, if the direct method is tried and is right, a bare graph."""
    source = Contract.read(job.inputs["contract"])
    if varying := [tensor.name for tensor in source.outputs if tensor.varies]:
        raise InputError(
            f"The length of {varying[0]} depends on the input, and TensorFlow and TFLite artifacts have fixed shapes. "
            "Use targets=[onnx], or cut the graph before that point with model.outputs."
        )
    trial = Trial(onnx.load(job.inputs["model"]), encode_inputs(example_inputs(source), source), source.outputs)
    with shimmed(GRAPHSURGEON) as job.shims:
        trial.model, rewrites = prepared(trial.model, trial.error_of_model, skip_rewrites, job.warnings)
    if direct := _direct(trial) if try_direct else None:
        attempts, chosen = [direct], direct
    else:
        with shimmed(ONNX2TF) as job.shims:
            attempts = trial.attempts(_methods(job, trial.model, method, python))
            chosen = _choose(attempts, trial, job, method)
    taken: set[str] = set()
    inputs, outputs = ([_as_converted(tensor, taken) for tensor in side] for side in (source.inputs, source.outputs))

    def call(*tensors: Any) -> list[Any]:
        assert chosen.function
        results = chosen.function([LaidOut.of(x, t.permutation) for x, t in zip(tensors, inputs, strict=True)])
        described = zip(results, outputs, strict=True)
        return [tf.ensure_shape(tf.cast(y.arranged(t.permutation), t.dtype), t.shape) for y, t in described]

    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.node) for tensor in inputs]
    concrete = tf.function(call, autograph=False).get_concrete_function(*specs)
    if direct:
        write_graph(concrete, job.out / "saved_model")
    else:
        write_saved_model(concrete, specs, [str(tensor.node) for tensor in outputs], job.out / "saved_model")
    nodes = [{"name": n.name, "module": module_path(n.name), "op": n.op_type} for n in trial.model.graph.node]
    write_json(job.out / "nodes.json", nodes)
    fault = attempts[0].problem.to_dict() if isinstance(attempts[0].problem, Fault) else None
    conversion = Conversion(method=chosen.name, rewrites=rewrites, fault=fault)
    replace(source, inputs=inputs, outputs=outputs, conversion=conversion).write(job.out)


def _direct(trial: Trial) -> Attempt | None:
    """Several times faster than onnx2tf, since it builds no Keras model, but it knows only the common ops."""
    attempt = trial.attempt("direct", functools.partial(with_lowering, may_delegate=False), locate=False)
    print(f"direct: error {attempt.error:.3g} on the example input. {attempt.problem or ''}")
    return attempt if attempt.error <= TOLERANCE else None


def _methods(job: Job, model: onnx.ModelProto, method: str, python: dict[str, str] | None) -> dict[str, Method]:
    rules = read_rules(job.inputs["replacements"], model) if "replacements" in job.inputs else []
    first = with_interpreter(python, rules) if python else with_onnx2tf(rules=rules)
    methods = {"onnx2tf": first, "pinned": with_lowering, "onnx2tf_strict": with_onnx2tf(True, rules)}
    return methods if method == "auto" else {method: methods[method]}


def _choose(attempts: list[Attempt], trial: Trial, job: Job, method: str) -> Attempt:
    """A repair is kept only if it is right. Otherwise the first result stands, for verification to describe."""
    if (best := min(attempts, key=lambda attempt: attempt.error)).error <= ROUNDING:
        return best
    first = attempts[0]
    # Where the layout repair stops is the real obstacle: it got past whatever else stopped onnx2tf.
    blocker = next((attempt for attempt in reversed(attempts[:2]) if isinstance(attempt.problem, Fault)), first)
    is_plain = blocker.name != "pinned" or (blocker is not first and blocker.node_name == first.node_name)
    message = f"{'onnx2tf' if is_plain else 'The layout repair'} {blocker.problem}."
    if isinstance(blocker.problem, Fault):
        trial.save_reproducer(blocker, job.out / "evidence")
        message += " logs/fault.onnx reproduces it."
    message += " Change that part of the model, or cut it off or rewrite it (model.outputs, onnx.rewrites)"
    message += "." if method == "auto" else ", or allow repairs with convert.method=auto."
    if first.function is None:
        raise StageError(message) from blocker.problem
    job.warnings.append(message)
    return first


def _as_converted(tensor: Tensor, taken: set[str]) -> Tensor:
    node = re.sub(r"\W", "_", tensor.name, flags=re.ASCII)
    node = node if node[0].isalpha() else f"tensor_{node}"
    while node.lower() in taken:
        node += "_"
    taken.add(node.lower())
    order = artifact_permutation(tensor)
    return replace(
        tensor,
        node=node,
        shape=[tensor.shape[axis] for axis in order] if order else tensor.shape,
        layout="NHWC" if tensor.layout else None,
        permutation=order,
    )
