"""Prepares an ONNX model, converts it by the first method that is right, and says what is wrong if none is."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from ...config.sections import ConvertMethod
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Contract, Conversion, Tensor
from ...records.errors import InputError, StageError
from ...records.files import read_json
from ..ir.dims import Shape, Symbolic
from ..onnx.faults import Fault, reproducer
from ..onnx.lengths import gives_varying_outputs, with_fixed_rows
from ..onnx.lowering.lowering import VariableShape
from ..onnx.passes import run_passes
from ..onnx.preparing import preparations
from ..onnx.reference import Arrays, Reference
from .attempts import ROUNDING, Method, Source, closest, try_method, try_methods
from .foreign_ops import refuse_foreign_ops
from .layouts import as_converted

Methods = Callable[[onnx.ModelProto], Mapping[str, Method]]  # for the prepared model, in the order to try them


def convert(job: Job, chosen: ConvertMethod, skip_rewrites: list[str], methods_for: Methods, advice: str = "") -> None:
    """Writes the best result and its contract. One that is wrong is still written, for verification to describe."""
    source, contract, rewrites = _prepare(job, skip_rewrites)
    chosen = ConvertMethod.direct if source.shapes else chosen  # onnx2tf is given fixed sizes
    if chosen in (ConvertMethod.auto, ConvertMethod.direct):
        refuse_foreign_ops(source.model)
    methods = {name: each for name, each in methods_for(source.model).items() if chosen in (name, ConvertMethod.auto)}
    attempts = try_methods(source, methods)
    best, message = closest(attempts), None
    if best.problem and best.error > ROUNDING:
        if isinstance(best.problem, VariableShape):
            is_hopeless = gives_varying_outputs(source.model, best.problem.node)
            raise StageError(best.problem.advice + ("" if is_hopeless else advice)) from best.problem
        message = f"{'onnx2tf' if best.name.startswith('onnx2tf') else 'The converter'} {best.problem}."
        if isinstance(best.problem, Fault):
            _save_reproducer(source, best.problem, methods[best.name], job.out / "evidence")
            message += " The model logs/fault.onnx in the output folder reproduces it."
        other = "" if chosen == ConvertMethod.auto else ", or allow other methods with convert.method=auto"
        message += (
            " Change that part of the model, end the model before it with model.outputs, or replace it with "
            f"onnx.rewrites{other}."
        )
        job.warnings.append(message := message + advice)
    if not best.converted:
        raise StageError(message) from best.problem
    fault = attempts[0].problem.to_dict() if isinstance(attempts[0].problem, Fault) else None
    conversion = Conversion(method=best.name, rewrites=rewrites, fault=fault)
    best.converted.write(job, contract)
    replace(contract, conversion=conversion, wrong_node=message or contract.wrong_node).write(job.out)


def _prepare(job: Job, skip_rewrites: list[str]) -> tuple[Source, Contract, list[str]]:
    """Returns what is to be converted, the contract that the result will have, and the rewrites that applied."""
    contract, path = Contract.read(job.inputs["contract"]), job.inputs["model"]
    if varying := [tensor.name for tensor in contract.outputs if tensor.varies]:
        raise InputError(
            f"The length of {varying[0]} depends on the input, and TensorFlow and TFLite files have fixed shapes. Use "
            "targets=[onnx], or end the model before that point with model.outputs."
        )
    reference = Reference(path, encode_inputs(example_inputs(contract), contract), contract.outputs)
    with shimmed(GRAPHSURGEON) as job.shims:
        passes = preparations([*skip_rewrites, *read_json(job.inputs["left_out"])])
        prepared = run_passes(onnx.load(path), passes, reference.error_of_model)
    job.warnings += prepared.warnings
    model, file = prepared.model, None if prepared.kept else path
    if not contract.restore and (padded := with_fixed_rows(model, reference.example)):
        model, reference, file = padded.model, Reference(padded.model, reference.example), None
        outputs = [*contract.outputs, Tensor(model.graph.output[-1].name, [1], "int32")]
        outputs = [replace(tensor, shape=list(y.shape)) for tensor, y in zip(outputs, reference.expected, strict=True)]
        contract = replace(contract, outputs=outputs, restore={"name": "rows", "axes": padded.axes})
    contract = as_converted(model, contract)
    input_orders, output_orders = (
        [tensor.permutation for tensor in side] for side in (contract.inputs, contract.outputs)
    )
    return Source(model, reference, input_orders, output_orders, _open_shapes(contract), file), contract, prepared.kept


def _open_shapes(contract: Contract) -> list[Shape] | None:
    """The shapes of the source's inputs with a symbol for each dynamic axis, or None if there are none."""
    shapes: list[Shape] = []
    for tensor in contract.inputs:
        names, sizes = contract.dynamic_axes.get(tensor.name, {}), enumerate(tensor.source_shape)
        shapes.append(tuple(Symbolic(names[str(axis)], size) if str(axis) in names else size for axis, size in sizes))
    return shapes if contract.dynamic_axes else None


def _save_reproducer(source: Source, fault: Fault, method: Method, folder: Path) -> None:
    def still_fails(part: onnx.ModelProto, inputs: Arrays) -> bool:
        alone = Source(part, Reference(part, inputs), [None] * len(inputs), [None] * len(part.graph.output))
        return try_method(alone, "", method).problem is not None

    part, inputs = reproducer(source.model, source.reference.example, fault.node, still_fails)
    folder.mkdir(exist_ok=True)
    onnx.save(part, folder / "fault.onnx")
    np.savez(folder / "fault.npz", *(array[None] for array in inputs.values()))
