"""Which ops get which precision."""

from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from ...records.errors import InputError, StageError, suggest
from ...records.quantization import Precision, Rule
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from ..tflite.precision import WEIGHTED
from . import regions
from .design import Precisions
from .kernels import has_kernel, operands, reals

# They turn real values into positions or back, which 8 bits could not hold anyway.
_POSITIONAL = ("CAST", "FLOOR", "CEIL", "ROUND", "FLOOR_DIV", "FLOOR_MOD", "ONE_HOT")
_LAYERS = (*WEIGHTED, "BATCH_MATMUL")


def real_ops(graph: Graph) -> list[Any]:
    """Those that there is a precision to choose for."""
    ops = (op for op in graph.ops if reals(graph, [*op.inputs, *op.outputs]))
    return [op for op in ops if graph.op_name(op) not in ("QUANTIZE", "DEQUANTIZE")]


def without_kernel(graph: Graph) -> list[Any]:
    return [op for op in real_ops(graph) if not has_kernel(graph, op, Precision.int8)]


def choose_precisions(graph: Graph, rules: list[Rule], in_float: Collection[int]) -> Precisions:
    """The last rule that matches an op decides, as far as TFLite has the kernel."""
    lacking = {op.outputs[0] for op in without_kernel(graph)}
    in_float = {*in_float, *_with_surroundings(graph, lacking)}
    chosen = {
        op.outputs[0]: Precision.float32 if op.outputs[0] in in_float else Precision.int8 for op in real_ops(graph)
    }
    for rule in rules:
        for op in (op for op in matched(graph, rule) if op.outputs[0] in chosen.keys() - lacking):
            is_possible = rule.precision == Precision.float32 or has_kernel(graph, op, rule.precision)
            chosen[op.outputs[0]] = rule.precision if is_possible else Precision.int8
    return chosen


def require_kernels(graph: Graph, excused: Collection[int], allow_float: bool) -> list[str]:
    """Returns the warnings."""
    left = [op for op in without_kernel(graph) if op.outputs[0] not in excused]
    refused = [] if allow_float else [op for op in left if graph.op_name(op) not in _POSITIONAL]
    if refused:
        raise StageError(f"{lacking_kernels(graph, refused)} Set quant.allow_float=true to keep those ops in float.")
    return [f"{lacking_kernels(graph, left)} They stay in float."] if left else []


def lacking_kernels(graph: Graph, ops: list[Any], kind: str = "integer") -> str:
    counts = ", ".join(f"{count} {name}" for name, count in Counter(map(graph.op_name, ops)).items())
    return f"TFLite has no {kind} kernel for {counts}, first at {graph.name(ops[0].outputs[0])}."


def _with_surroundings(graph: Graph, lacking: set[int]) -> set[int]:
    """What works out a position stays in float with it, and so does what follows a float op in the tail."""
    producers, consumers, tail = graph.producers(), graph.consumers(), regions.tail(graph)
    island = {result for result in lacking if graph.op_name(producers[result]) in _POSITIONAL}
    for op in reversed(graph.ops):
        readers = [reader for tensor in reals(graph, op.outputs) for reader in consumers[tensor]]
        is_apart = not any(graph.op_name(each) in _LAYERS for each in (op, *readers))
        if is_apart and any(reader.outputs[0] in island for reader in readers):
            island.add(op.outputs[0])
    kept = lacking | island
    for op in graph.ops:
        sources = [producers[tensor].outputs[0] if tensor in producers else tensor for tensor in operands(graph, op)]
        if sources and island.issuperset(sources) and graph.op_name(op) not in _LAYERS:
            island.add(op.outputs[0])
        if op.outputs[0] in island or (op.outputs[0] in tail and kept.intersection(sources)):
            kept.add(op.outputs[0])
    return kept


def matched(graph: Graph, rule: Rule) -> list[Any]:
    modules = [module_of(graph, op) or "" for op in graph.ops]
    within = [op for op, module in zip(graph.ops, modules, strict=True) if _is_within(module, rule.module)]
    if found := [op for op in within if fnmatchcase(graph.op_name(op), rule.op.upper())]:
        return found
    hint = suggest(rule.op, set(map(graph.op_name, graph.ops))) if within else suggest(rule.module, set(modules) - {""})
    raise InputError(f"quant.rules: no op matches module '{rule.module}' and op '{rule.op}'. {hint[:300]}")


def _is_within(module: str, pattern: str) -> bool:
    return fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*")
