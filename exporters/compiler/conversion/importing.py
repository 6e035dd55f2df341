"""Makes a graph of fixed sizes, with origins, out of one that another converter wrote."""

import re
from collections.abc import Sequence

from ...records.errors import InputError
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Origin
from ..ir.values import Value
from ..passes.dequantizing import dequantize
from ..passes.fused_lstm import FUSED_LSTM
from ..passes.patterns import repeats_as_resize
from ..passes.peephole import peephole_pass
from ..passes.specializing import specialize

_WEIGHTED = re.compile(r"(conv|matmul|depthwise|einsum)[^/]*$", re.IGNORECASE)
_RANDOM = re.compile(r"random|multinomial|rng_", re.IGNORECASE)
_fuse_repeats = peephole_pass("fuse_repeats", [repeats_as_resize])
DRAWS_NUMBERS = (
    "draws random numbers, so no file could be compared with the original. Make the noise an input of the model, or "
    "leave it out when the model is not training."
)
KEEPS_STATE = (
    "keeps a state from one run to the next, which an exported file cannot do. Make the state an input and an output "
    "of the model, and pair them with model.state={INPUT:OUTPUT}."
)


def imported(source: Graph, shapes: Sequence[Sequence[int]], outer_scopes: int = 0, *, in_float: bool = True) -> Graph:
    """Returns a new graph for inputs of these shapes. Raises InputError if its results depend on more than those.

    An op's module is the scope of its tensor's name, without the first `outer_scopes` parts. Unless the graph is
    wanted `in_float`, its tensors keep their types.
    """
    graph = source.copy()
    for each in graph.graphs():
        _name_origins(each, outer_scopes)
    for op in graph.ops + [op for caller in graph.ops for body in caller.bodies for op in body.all_ops()]:
        _require_pure(op)
    if in_float:
        dequantize(graph)
    _fuse_repeats(graph := specialize(graph, shapes))
    return graph


def _require_pure(op: Op) -> None:
    if not isinstance(op, ops.Opaque):
        return
    where = f"The {op.name.removeprefix('Flex')} at {(*op.outputs, *op.inputs)[0].name}" if op.inputs else "The model"
    if _RANDOM.search(op.name):
        raise InputError(f"{where} {DRAWS_NUMBERS}")
    has_state = any(value.dtype == "resource" or "isVariable" in (value.verbatim or ()) for value in op.inputs)
    if has_state and op.name != FUSED_LSTM:
        raise InputError(f"{where} {KEEPS_STATE}")


def _name_origins(graph: Graph, outer_scopes: int) -> None:
    """TensorFlow names a result after all the ops that were fused into its own, as in `net/relu/Relu;net/conv/Conv2D`.

    An output has lost that name, but the op's constants have it, or else the op before has the same scope.
    """
    modules: dict[Value, str] = {}
    for op in (op for op in graph.ops if op.outputs):
        named = [*op.outputs[: op.result not in graph.outputs], *(value for value in op.inputs if value.is_constant)]
        paths = [path for value in named for path in value.name.split(";") if "/" in path]
        if op.result not in graph.outputs and re.fullmatch("[^/:]+", op.result.name):
            paths = [f"{op.result.name}/"]
        paths = [path for path in paths if isinstance(op, ops.Layer) and _WEIGHTED.search(path)] or paths
        scopes = [scope for path in paths[:1] for scope in path.split("/")[:-1] if "PartitionedCall" not in scope]
        earlier = next((modules[value] for value in op.inputs if value in modules), "")
        module = op.origin.module or ".".join(scopes[outer_scopes:] or scopes) or earlier
        op.origin = Origin(module, op.origin.op or (op.name if isinstance(op, ops.Opaque) else type(op).__name__))
        modules |= dict.fromkeys(op.outputs, module)
