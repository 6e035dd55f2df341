"""Which ops get which precision."""

from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase

from ...records.errors import InputError, StageError, suggest
from ...records.quantization import Precision, Rule
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from .kernels import has_kernel, operands, reals
from .regions import Region, tail

Precisions = dict[Value, Precision]  # by each op's first result. An op that is not listed stays as it is
# They turn real values into positions or back, which 8 bits could not hold anyway.
_POSITIONAL = ops.Cast, ops.Floor, ops.Ceil, ops.Round, ops.FloorDiv, ops.FloorMod, ops.OneHot
_PRODUCTS = ops.Layer, ops.BatchMatMul


def _real_ops(graph: Graph) -> list[Op]:
    computing = (op for op in graph.ops if not isinstance(op, ops.Quantize | ops.Dequantize))
    return [op for op in computing if reals([*op.inputs, *op.outputs])]


def without_kernel(graph: Graph) -> list[Op]:
    """The float ops that LiteRT cannot compute in 8 bits."""
    return [op for op in _real_ops(graph) if not has_kernel(op, Precision.int8)]


def choose_precisions(graph: Graph, rules: list[Rule], in_float: Collection[Value] = ()) -> Precisions:
    """Gives 8 bits to all ops but those `in_float`. The last rule that matches overrides that, if a kernel allows."""
    lacking = without_kernel(graph)
    kept = {*in_float, *_with_surroundings(graph, lacking)}
    chosen = {op.result: Precision.float32 if op.result in kept else Precision.int8 for op in _real_ops(graph)}
    for rule in rules:
        for op in (op for op in matched(graph, rule) if op.result in chosen and op not in lacking):
            is_possible = rule.precision == Precision.float32 or has_kernel(op, rule.precision)
            chosen[op.result] = rule.precision if is_possible else Precision.int8
    return chosen


def require_kernels(graph: Graph, excused: Collection[Value], allow_float: bool) -> list[str]:
    """Raises StageError for ops without an integer kernel, or returns a warning if they may stay in float."""
    left = [op for op in without_kernel(graph) if op.result not in excused]
    if refused := [op for op in left if not allow_float and not isinstance(op, _POSITIONAL)]:
        raise StageError(f"{lacking_kernels(refused)} Set quant.allow_float=true to keep those ops in float.")
    return [f"{lacking_kernels(left)} They stay in float."] if left else []


def lacking_kernels(lacking: list[Op], kind: str = "integer") -> str:
    """A sentence that says that these ops have no kernel."""
    counts = ", ".join(f"{count} {name}" for name, count in Counter(op.name for op in lacking).items())
    return f"TFLite has no {kind} kernel for {counts}, first at {lacking[0].result.name}."


def _with_surroundings(graph: Graph, lacking: list[Op]) -> set[Value]:
    """What works out a position stays in float with it, and so does what follows a float op in the tail."""
    producers, consumers, decoding = graph.producers(), graph.consumers(), tail(graph)
    island = {op.result for op in lacking if isinstance(op, _POSITIONAL)}
    for op in reversed(graph.ops):
        readers = [reader for value in reals(op.outputs) for reader in consumers[value]]
        is_apart = not any(isinstance(each, _PRODUCTS) for each in (op, *readers))
        if is_apart and any(reader.result in island for reader in readers):
            island.add(op.result)
    kept = {op.result for op in lacking} | island
    for op in graph.ops:
        sources = [producers[value].result if value in producers else value for value in operands(op)]
        if sources and island.issuperset(sources) and not isinstance(op, _PRODUCTS):
            island.add(op.result)
        if op.result in island or (op.result in decoding and kept.intersection(sources)):
            kept.add(op.result)
    return kept


def ruled(graph: Graph, rules: list[Rule]) -> Region:
    """The ops that any of the rules matches."""
    return Region(op.result for rule in rules for op in matched(graph, rule))


def matched(graph: Graph, rule: Rule) -> list[Op]:
    """The ops of the rule's type in its module or below. Raises InputError if there are none."""
    patterns = rule.module, f"{rule.module}.*"
    within = [op for op in graph.ops if any(fnmatchcase(op.origin.module, pattern) for pattern in patterns)]
    if found := [op for op in within if fnmatchcase(op.name, rule.op.upper())]:
        return found
    modules = {op.origin.module for op in graph.ops} - {""}
    hint = suggest(rule.op, {op.name for op in graph.ops}) if within else suggest(rule.module, modules)
    raise InputError(f"quant.rules: no op matches module '{rule.module}' and op '{rule.op}'. {hint[:300]}")
