"""Predicts what compiler 16 does with a model. Its size limits are unpublished, so this promises no compile."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...compiler.tflite.flatbuffer import OP_NAMES, Graph
from ...compiler.tflite.grouped import group_count
from ...compiler.tflite.requirements import needed_release
from ...compiler.tflite.versions import needed_version
from ...records.devices import Analysis
from ..devices.analysis import Finding, fatal, has_open_shape, phases, report, risk
from . import support
from .compiled import CUSTOM_OP, is_compiled, min_runtime
from .rules import has_broken_scale, judge

_PREDICTION = "A prediction: the compiler's size limits are unpublished, so only compiling shows that a model compiles."
_COMPILED = f"Already compiled: each {CUSTOM_OP} counts as one op, since the file does not say how many it replaced."


def analyse(graph: Graph, multiple_subgraphs: bool = False) -> Analysis:
    """The compiler keeps the first run of ops that it can map, not the largest, unless it may keep them all."""
    compiled = is_compiled(graph)
    findings = [[] if graph.op_name(op) == CUSTOM_OP else judge(graph, op) for op in graph.ops]
    if compiled:
        mapped = [index for index, op in enumerate(graph.ops) if graph.op_name(op) == CUSTOM_OP]
        partitions = len(mapped)
        # What is left runs on the CPU for certain; a doubt is of interest only as the likely reason.
        findings = [[finding for finding in found if finding.section != "may_map"] for found in findings]
    else:
        for index, finding in _file_problems(graph):
            if finding.effect == "rejects_file":
                findings[index] = [kept for kept in findings[index] if kept.effect == "rejects_file"]
            findings[index].append(finding)
        turns = phases(graph, findings)
        mapped = [index for index, turn in enumerate(turns) if turn == 1 or (multiple_subgraphs and turn % 2)]
        partitions = len({turns[index] for index in mapped})
    found = report("edgetpu", graph, findings, mapped, partitions, _COMPILED if compiled else _PREDICTION)
    return {**found, "compiled": compiled, "min_runtime": min_runtime(graph)}


def _file_problems(graph: Graph) -> Iterator[tuple[int, Finding]]:
    """What stops the compiler from loading the file, each with the op that causes it."""
    users = defaultdict(list)
    open_shape_seen = False
    for index, op in enumerate(graph.ops):
        users[op.opcodeIndex].append(index)
        tensors = [tensor for tensor in (*op.inputs, *op.outputs) if tensor >= 0]
        if any(has_broken_scale(graph, tensor) for tensor in tensors):
            remedy = "Look for NaN or infinity in the weights and the calibration data."
            yield index, fatal("A quantization scale is not a finite positive number.", remedy)
        if not open_shape_seen and any(has_open_shape(graph, tensor) for tensor in tensors):
            open_shape_seen = True  # it spreads to every later tensor
            yield (
                index,
                fatal("A shape has a dimension that is not fixed.", "Export with static shapes and a batch of 1."),
            )
    for indices in users.values():
        yield from _operator_code_problems(graph, indices)
    for index, code in enumerate(graph.model.operatorCodes if graph.ops else ()):  # it loads unused entries too
        name, builtin = graph.code_name(index), max(code.builtinCode, code.deprecatedBuiltinCode)
        is_too_new = builtin > support.LAST_BUILTIN_CODE or code.version > support.LAST_VERSION.get(name, code.version)
        if index not in users and is_too_new:
            newest = max(range(len(graph.ops)), key=lambda position: needed_release(graph, graph.ops[position]))
            reason = f"The file lists {name} version {code.version}, which is newer than the compiler."
            yield newest, fatal(reason, support.REBUILD)


def _operator_code_problems(graph: Graph, indices: list[int]) -> Iterator[tuple[int, Finding]]:
    first = graph.ops[indices[0]]
    name, code = graph.op_name(first), graph.model.operatorCodes[first.opcodeIndex]
    builtin, last = max(code.builtinCode, code.deprecatedBuiltinCode), support.LAST_VERSION.get(name)
    remedy = support.REMEDIES.get(name, support.REPLACE)
    if OP_NAMES.get(builtin) == "CUSTOM":
        if name.startswith("Flex"):
            finding = fatal("The compiler cannot load TensorFlow (Flex) ops.", support.REPLACE)
        else:
            finding = risk("The compile fails unless this is one of Google's own custom ops.", support.ON_HOST, True)
        yield from ((index, finding) for index in indices)
    elif builtin > support.LAST_BUILTIN_CODE:
        yield from ((index, fatal(f"{name} is newer than the compiler.", remedy)) for index in indices)
    elif last is not None:
        # Ops share one version number, so blame those that need it, even if the file understates it.
        needs = {index: needed_version(graph, graph.ops[index]) for index in indices}
        culprits = [index for index, need in needs.items() if need and need > last]
        for index in culprits:
            feature = _feature(graph, graph.ops[index])
            yield (
                index,
                fatal(f"{feature} needs {name} version {needs[index]}; the compiler parses up to {last}.", remedy),
            )
        if code.version > last and not culprits:
            unknown = [index for index, need in needs.items() if need is None]
            reason = f"The file asks for {name} version {code.version}; the compiler parses up to {last}."
            yield (unknown or indices)[0], fatal(reason, remedy if unknown else support.REBUILD)


def _feature(graph: Graph, op: Any) -> str:
    match graph.op_name(op):
        case "CONV_2D":
            return f"A grouped convolution ({group_count(graph, op)} groups)"
        case "TRANSPOSE_CONV":
            return "A fused activation"
    return "This op"
