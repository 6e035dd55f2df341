"""The methods of conversion that use onnx2tf: for a whole model, and for single nodes that the lowering lacks."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from ...config.sections import ConvertMethod
from ...engine.stage import Job
from ...patches.shims.registry import ONNX2TF, shimmed
from ...records.contract import Contract
from ...records.files import write_json
from ..conversion import converting, direct
from ..conversion.attempts import Converted, Method, Source
from ..ir.graph import Graph
from ..onnx.cutting import described
from ..onnx.evaluating import TOLERANCE, relative_error
from ..onnx.faults import Fault, first_divergence
from ..onnx.lowering.lowering import lower
from ..onnx.modules import node_table
from ..onnx.reference import Arrays, Reference
from ..passes.padding import choose_padding
from . import writer
from .converter import convert_function
from .elsewhere import convert_elsewhere
from .keras_conversion import to_keras
from .replacements import Onnx2tfRule, read_rules
from .saving import write_saved_model
from .settling import channels_last, find_order, settle


def convert(job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None) -> None:
    """Converts with every method at hand. onnx2tf comes first if a setting is meant for it."""

    def methods_for(model: onnx.ModelProto) -> Mapping[str, Method]:
        rules = read_rules(job.inputs["replacements"], model) if "replacements" in job.inputs else []
        classic = functools.partial(_in_interpreter, python["path"]) if python else functools.partial(_whole, False)
        methods: dict[str, Method] = {
            "direct": _lowered,
            "onnx2tf": functools.partial(classic, rules),
            "onnx2tf_strict": functools.partial(_whole, True, rules),
        }
        return {"onnx2tf": methods["onnx2tf"]} | methods if python or "replacements" in job.inputs else methods

    with shimmed(ONNX2TF) as shims:
        converting.convert(job, method, skip_rewrites, methods_for)
    job.shims = shims


def _whole(strict: bool, rules: Sequence[Onnx2tfRule], source: Source) -> Converted:
    conversion = to_keras(source.model, strict=strict, rules=rules)

    def find_fault(wanted: Mapping[str, np.ndarray]) -> Fault | None:
        found = conversion.inner_tensors([x.transpose(channels_last(x.ndim)) for x in source.reference.example])

        @functools.cache
        def error_of(name: str) -> float:
            if name not in found:
                return 0.0
            return relative_error(
                wanted[name], found[name].transpose(np.argsort(find_order(wanted[name], found[name])))
            )

        return first_divergence(source.model, error_of)

    return _converted(source, *settle(conversion.model, source), find_fault)


def _in_interpreter(python: str, rules: Sequence[Onnx2tfRule], source: Source) -> Converted:
    return _converted(source, *settle(convert_elsewhere(python, source.model, rules), source), lambda _: None)


def _converted(
    source: Source, function: writer.Function, results: Arrays, find_fault: Callable[..., Fault | None]
) -> Converted:
    def write(job: Job, contract: Contract) -> None:
        write_saved_model(function, contract, job.out, has_variables=True)
        write_json(job.out / "nodes.json", node_table(source.model))

    return Converted(results, write, find_fault)


def _lowered(source: Source) -> Converted:
    """The graph gets the converter's ops for a node that onnx2tf converts alone, and the SavedModel onnx2tf's own."""
    converted_alone: dict[bytes, tuple[writer.Function, Graph]] = {}

    def delegate(alone: onnx.ModelProto, example: Arrays) -> Graph:
        if (key := alone.SerializeToString()) not in converted_alone:
            converted_alone[key] = (function := _alone(alone, example)), convert_function(function, example)
        return converted_alone[key][1].copy()

    def as_call(alone: onnx.ModelProto, example: Arrays) -> Graph:
        call = writer.Call([], code="Call", is_custom=True, function=converted_alone[alone.SerializeToString()][0])
        return direct.stand_in(alone, example, call)

    def write(job: Job, contract: Contract) -> None:
        converted.write(job, contract)
        graph = lower(source.model, source.reference.example, source.input_orders, source.output_orders, as_call)
        choose_padding(graph)
        write_saved_model(functools.partial(writer.write, graph), contract, job.out, has_variables=True)

    converted = direct.convert(delegate, source)
    return replace(converted, write=write)


def _alone(node: onnx.ModelProto, example: Arrays) -> writer.Function:
    """Converts a model of one node, with channel-last inputs or else with ONNX's, whichever gives the right values."""
    model, reference, problems = onnx.ModelProto(), Reference(node, example), []
    model.CopyFrom(node)
    outputs = described({value.name: y for value, y in zip(node.graph.output, reference.expected, strict=True)})
    model.graph.ClearField("output")
    model.graph.output.extend(outputs)
    source = Source(model, reference, [None] * len(example), [None] * len(outputs))
    for keep_order in (False, True):
        try:
            function, results = settle(to_keras(model, strict=False, keep_order=keep_order).model, source, keep_order)
            if (error := reference.error_of(results)) <= TOLERANCE:
                return function
            raise Fault(node.graph.node[0], f"onnx2tf's result is off by {error:.3g} of its range")
        except Exception as problem:
            problems.append(problem)
    raise problems[0]
