"""Predicts what compiler 16 does with a model. Its size limits are unpublished, so this promises no compile."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod

import numpy as np

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.ir.values import Value
from ...compiler.tflite.runtimes import needed_release
from ...records.devices import Analysis
from ..devices.analysis import Finding, activations, blocker, fatal, phases, report, risk, with_fixed_sizes
from .compiled import CUSTOM_OP, is_compiled, min_runtime
from .limits import ON_HOST, REBUILD
from .support import EDGE_TPU, PARSED_BUILTINS

_PREDICTION = (
    "This is a prediction. The compiler's size limits are unpublished, so only compiling shows whether a model "
    "compiles."
)
_COMPILED = (
    f"The file is compiled already. Each {CUSTOM_OP} counts as one op, since the file does not say how many it "
    "replaced."
)
_REPLACE = (
    "Replace it with ops that the Edge TPU supports, or end the model before it and do the rest in your application."
)


def analyse(graph: Graph, multiple_subgraphs: bool = False) -> Analysis:
    """The compiler keeps the first run of ops that it can map, not the largest, unless it may keep them all."""
    (graph, first_open), compiled = with_fixed_sizes(graph), is_compiled(graph)
    findings = [[] if op.name == CUSTOM_OP else _judge(graph, op) for op in graph.ops]
    if compiled:
        mapped = [index for index, op in enumerate(graph.ops) if op.name == CUSTOM_OP]
        partitions = len(mapped)
        # What is left runs on the CPU for certain; a doubt is of interest only as the likely reason.
        findings = [[finding for finding in found if finding.section != "may_map"] for found in findings]
    else:
        for index, finding in _file_problems(graph, first_open):
            if finding.effect == "rejects_file":
                findings[index] = [kept for kept in findings[index] if kept.effect == "rejects_file"]
            findings[index].append(finding)
        turns = phases(graph, findings)
        mapped = [index for index, turn in enumerate(turns) if turn == 1 or (multiple_subgraphs and turn % 2)]
        partitions = len({turns[index] for index in mapped})
    found = report("edgetpu", graph, findings, mapped, partitions, _COMPILED if compiled else _PREDICTION)
    return {**found, "compiled": compiled, "min_runtime": min_runtime(graph)}


def converts_io(graph: Graph, op: Op) -> bool:
    """Whether the op only turns a float input into integers, or integers into a float output."""
    if isinstance(op, ops.Quantize):
        return op.x in graph.inputs and op.x.dtype == "float32"
    return isinstance(op, ops.Dequantize) and op.result in graph.outputs


def with_broken_scales(op: Op) -> list[Value]:
    """The op's operands and results that have a scale that is not a finite positive number."""
    scales = ((value, value.quantization.scales) for value in (*op.inputs, *op.outputs) if value.quantization)
    return [value for value, each in scales if not np.all(np.isfinite(each) & (each > 0))]


def _judge(graph: Graph, op: Op) -> list[Finding]:
    """What is expected of one op, whatever surrounds it. One blocker is enough, so only the first is given."""
    if converts_io(graph, op):
        return [
            Finding(
                "conversions", "cpu", "It converts a float input or output, on the CPU.", "Set quant.io=int8 or uint8."
            )
        ]
    if general := next(_general_blockers(op), None):
        return [general]
    found = EDGE_TPU[op.name].limits(op)
    return [finding for finding in found if finding.section == "blockers"][:1] or found


def _general_blockers(op: Op) -> Iterator[Finding]:
    if not (support := EDGE_TPU[op.name]).runs:
        yield blocker(f"The Edge TPU has no {op.name}.", support.remedy or _REPLACE)
    if _has_parameters(op) and not all(value.is_constant for value in op.inputs if value != op.x):
        yield blocker("Its weights or parameters are computed at run time.", "Make them constants of the model.")
    for value in activations(op):
        if value.dtype not in ("int8", "uint8"):
            quantizable = "float" in value.dtype or value.dtype == "int16"
            remedy = "Quantize every op to INT8: targets=[edgetpu]." if quantizable else ON_HOST
            yield blocker(f"It works on {value.dtype}, not on 8-bit integers.", remedy)
        if prod(value.shape[:-3]) > 1:
            yield blocker(
                f"Only the last three dimensions may exceed 1, and it has {value.shape}.",
                "Export with a batch of 1, and keep reshapes to three dimensions after it.",
            )
    # The reader leaves a dense layer opaque for this option, which its definition lacks.
    if isinstance(op, ops.Opaque) and op.name == ops.FullyConnected.builtin:
        yield blocker("Its weights are shuffled.", "Convert it with the default weight format.")


def _has_parameters(op: Op) -> bool:
    """Whether its operands other than x are weights, sizes or axes, and not data."""
    has_data = isinstance(op, ops.Binary | ops.Concatenation | ops.Pack | ops.BatchMatMul | ops.Opaque)
    return isinstance(op, ops.Prelu) or not has_data


def _file_problems(graph: Graph, first_open: int | None) -> Iterator[tuple[int, Finding]]:
    """What stops the compiler from loading the file, each with the op that causes it."""
    alike = defaultdict[tuple[str, int], dict[int, Op]](dict)
    for index, op in enumerate(graph.ops):
        alike[op.name, op.declared_version or op.version()][index] = op
        if with_broken_scales(op):
            remedy = "Look for NaN or infinity in the weights and the calibration data."
            yield index, fatal("A quantization scale is not a finite positive number.", remedy)
    if first_open is not None:
        remedy = "Export with static shapes and a batch of 1."
        yield first_open, fatal("A shape has a dimension that is not fixed.", remedy)
    for (name, version), users in alike.items():
        yield from _kind_problems(name, version, users)
    for name, version in graph.listed_ops if graph.ops else ():  # it loads those that the main graph does not use too
        is_too_new = name not in PARSED_BUILTINS or version > (EDGE_TPU[name].last_version or version)
        if is_too_new and (name, version) not in alike:
            releases = [needed_release(op, as_declared=True) for op in graph.ops]
            reason = f"The file lists {name} version {version}, which is newer than the compiler."
            yield releases.index(max(releases)), fatal(reason, REBUILD)


def _kind_problems(name: str, version: int, users: dict[int, Op]) -> Iterator[tuple[int, Finding]]:
    """What is wrong with the ops, given by position, that have this name and declare this version."""
    (position, first), *_ = users.items()
    last, remedy = EDGE_TPU[name].last_version, EDGE_TPU[name].remedy or _REPLACE
    if isinstance(first, ops.Opaque) and first.is_custom:
        if name.startswith("Flex"):
            finding = fatal("The compiler cannot load TensorFlow (Flex) ops.", _REPLACE)
        else:
            finding = risk("The compile fails unless this is one of Google's own custom ops.", ON_HOST, True)
        yield from ((index, finding) for index in users)
    elif name not in PARSED_BUILTINS:
        yield from ((index, fatal(f"{name} is newer than the compiler.", remedy)) for index in users)
    elif last:
        # TensorFlow's converter gives all ops of a kind one version. So blame those that need it, whatever they state.
        culprits = {index: op for index, op in users.items() if not isinstance(op, ops.Opaque) and op.version() > last}
        for index, op in culprits.items():
            reason = f"{_feature(op)} needs {name} version {op.version()}; the compiler parses up to {last}."
            yield index, fatal(reason, remedy)
        if version > last and not culprits:
            reason = f"The file asks for {name} version {version}; the compiler parses up to {last}."
            yield position, fatal(reason, remedy if isinstance(first, ops.Opaque) else REBUILD)


def _feature(op: Op) -> str:
    if isinstance(op, ops.Conv2D) and op.groups > 1:
        return f"A grouped convolution ({op.groups} groups)"
    return "A fused activation" if isinstance(op, ops.TransposeConv) and op.activation else "This op"
