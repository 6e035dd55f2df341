"""Runs the onnx package's node test cases through our lowering and each writer, and says how many are right.

    python tools/conformance.py [OP ...] [--writers tflite onnx tensorflow] [--verbose]

A case is eligible if ONNX Runtime passes it, and its inputs and outputs are float32, bool, uint8 or signed integers.
Losses, training, random ops and results of data-dependent length are left out. An input becomes a constant only when
the lowering says that a shape depends on it. Exits with 1 if a case is wrong, or fails other than by a refusal.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.onnx.cutting import described, model_like
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.lengths import LENGTH_DEPENDS_ON_DATA
from edgebake.compiler.onnx.lowering.lowering import VariableShape, lower
from edgebake.compiler.onnx.passes import run_passes
from edgebake.compiler.onnx.preparing import preparations
from edgebake.compiler.onnx.reference import Arrays, Reference
from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.compiler.passes.long_sums import split_float_sums
from edgebake.compiler.passes.optimizing import optimize
from edgebake.compiler.tflite.artifact import stamped
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.inference.runtimes.litert import open_interpreter
from edgebake.patches.shims.registry import GRAPHSURGEON, shimmed
from edgebake.records.errors import StageError

TYPES = {"float32", "bool", "uint8", "int8", "int16", "int32", "int64"}
LEFT_OUT = ("Loss", "Random", "Bernoulli", "Multinomial", *LENGTH_DEPENDS_ON_DATA)


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def is_left_out(node: onnx.NodeProto) -> bool:
    is_training = any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)
    is_training |= "training" in node.domain or (node.op_type == "Dropout" and len(node.input) > 2)
    return is_training or any(word in node.op_type for word in LEFT_OUT)


def agree(case: TestCase, found: Sequence[np.ndarray]) -> bool:
    """By the case's own tolerance."""
    return all(
        (want.shape, want.dtype) == (have.shape, have.dtype)
        and (
            np.allclose(have, want, case.rtol, case.atol, equal_nan=True)
            if want.dtype.kind == "f"
            else np.array_equal(have, want)
        )
        for want, have in zip(case.data_sets[0][1], found, strict=True)
    )


def is_eligible(case: TestCase) -> bool:
    inputs, outputs = case.data_sets[0]
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES for x in (*inputs, *outputs)):
        return False
    if any(map(is_left_out, nodes_of(case.model.graph))):
        return False
    try:
        return agree(case, list(evaluate(case.model, inputs).values()))
    except Exception:  # ONNX Runtime's errors share no base class
        return False


def order_of(rank: int) -> list[int]:
    """Every 4-D tensor is channel-last, picture or not, so that each op is tried in another order than ONNX's."""
    return [0, 2, 3, 1] if rank == 4 else list(range(rank))


def to_graph(model: onnx.ModelProto, inputs: Arrays, may_fix: bool = True) -> tuple[Graph, Arrays]:
    """The graph as the writers get it, and its inputs. If it may, it makes constants of those that decide a shape."""
    reference = Reference(model, inputs)
    with shimmed(GRAPHSURGEON):
        model = run_passes(model, preparations(()), reference.error_of_model).model
    named = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    fixed = {name for name, array in named.items() if not array.size}
    while True:
        fed = {name: array for name, array in named.items() if name not in fixed} or {"unused": np.zeros(1, np.float32)}
        weights = [*model.graph.initializer, *(onnx.numpy_helper.from_array(named[name], name) for name in fixed)]
        part = model_like(model, model.graph.node, described(fed), model.graph.output, weights)
        orders = ([order_of(x.ndim) for x in side] for side in (fed.values(), reference.expected))
        try:
            graph = lower(part, list(fed.values()), next(orders), next(orders))
        except VariableShape as refusal:
            if not may_fix or fixed.issuperset(refusal.inputs):
                raise
            fixed.update(refusal.inputs)
        else:
            optimize(graph)
            return from_bytes(stamped(graph)), list(fed.values())


def run_tflite(graph: Graph, inputs: Arrays) -> Arrays:
    if not all(value.size for value in graph.outputs):
        raise StageError("An output has no elements, which LiteRT cannot return.")
    split_float_sums(graph)
    interpreter, _ = open_interpreter(stamped(graph), threads=1)
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run_onnx(graph: Graph, inputs: Arrays) -> Arrays:
    if any(isinstance(op, ops.Opaque) for op in graph.all_ops()):
        raise StageError("The graph has Flex ops, which only TensorFlow runs.")
    return list(evaluate(to_onnx(graph), inputs).values())


def run_tensorflow(graph: Graph, inputs: Arrays) -> Arrays:
    import tensorflow as tf

    from edgebake.compiler.tensorflow.writer import traced

    return [np.asarray(y) for y in traced(graph)(*map(tf.constant, inputs))]


WRITERS: dict[str, Callable[[Graph, Arrays], Arrays]] = {
    "tflite": run_tflite,
    "onnx": run_onnx,
    "tensorflow": run_tensorflow,
}


def run_with(writer: str, graph: Graph, inputs: Arrays) -> Arrays:
    """Runs what the writer makes of the graph. Arrays are in ONNX's axis order."""
    results = WRITERS[writer](graph.copy(), [np.asarray(x.transpose(order_of(x.ndim)), order="C") for x in inputs])
    return [y.transpose(np.argsort(order_of(y.ndim))) for y in results]


def failure(error: Exception) -> tuple[str, str]:
    if isinstance(error, StageError):
        return "refused", str(error)
    return "crashed", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def outcomes(case: TestCase, writers: Sequence[str]) -> list[tuple[str, str]]:
    """A verdict and its details for each writer."""
    inputs, expected = (list(map(np.asarray, side)) for side in case.data_sets[0])
    try:
        graph, fed = to_graph(case.model, inputs)
    except Exception as error:
        return [failure(error)] * len(writers)

    def outcome(writer: str) -> tuple[str, str]:
        try:
            found = run_with(writer, graph, fed)
        except Exception as error:
            return failure(error)
        if not agree(case, found):
            return "wrong", f"{[x.ravel()[:8] for x in found]} for {[x.ravel()[:8] for x in expected]}"
        return "right", "" if list(map(id, fed)) == list(map(id, inputs)) else "with constant inputs"

    return list(map(outcome, writers))


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The runtimes write straight to the descriptor."""
    kept = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept, 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", metavar="OP", nargs="*", help="run only the cases that hold one of these ops")
    parser.add_argument("--verbose", action="store_true", help="also list the cases that are right")
    parser.add_argument("--writers", nargs="+", choices=WRITERS, default=list(WRITERS), help="default: all")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    totals = {writer: Counter[str]() for writer in args.writers}
    with silenced():
        for case in collect_testcases(None):
            is_chosen = not args.ops or any(node.op_type in args.ops for node in case.model.graph.node)
            if is_chosen and is_eligible(case):
                for writer, (verdict, detail) in zip(totals, outcomes(case, list(totals)), strict=True):
                    totals[writer].update([verdict, "eligible", *[detail] * (verdict == "right")])
                    if args.verbose or verdict != "right":
                        print(f"{verdict:8}{writer:11}{case.name}  {detail}", flush=True)
    for writer, counts in totals.items():
        print(
            f"{writer}: {counts['right']} of {counts['eligible']} eligible cases are right "
            f"({counts['right'] / max(1, counts['eligible']):.1%}), {counts['with constant inputs']} of them with some "
            f"input as a constant. Refused: {counts['refused']}. Wrong: {counts['wrong']}. "
            f"Crashed: {counts['crashed']}."
        )
    return int(any(counts["wrong"] or counts["crashed"] or not counts["eligible"] for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
