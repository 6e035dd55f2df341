"""What a graph really computes in, whatever it was meant to."""

from collections import Counter

from . import ops
from .graph import Graph
from .op import Op


def float_ops(graph: Graph) -> list[Op]:
    """The ops that read or write float32, apart from conversions to and from it."""
    computing = (op for op in graph.ops if not isinstance(op, ops.Quantize | ops.Dequantize))
    return [op for op in computing if any(value.dtype == "float32" for value in (*op.inputs, *op.outputs))]


def integer_share(graph: Graph) -> float | None:
    """The share of the multiply-adds that is done in integers, or None if there are none."""
    total = sum(op.multiply_adds() for op in graph.ops)
    return 1 - sum(op.multiply_adds() for op in float_ops(graph)) / total if total else None


def constant_bytes(graph: Graph) -> dict[str, int]:
    """The size of the constants of each type."""
    sizes = Counter[str]()
    for value in graph.values().values():
        if value.is_constant and value.constant.size:
            sizes[str(value.dtype)] += value.constant.nbytes
    return dict(sorted(sizes.items()))
