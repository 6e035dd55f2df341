"""Runs the onnx package's node test cases through our lowering to float TFLite, and says how many are right.

    python tools/conformance.py [OP ...] [--verbose] [--back]

A case is eligible if ONNX Runtime passes it, and its inputs and outputs are float32, bool, uint8 or signed integers.
Losses, training, random ops and results of data-dependent length are left out. An input becomes a constant only when
the lowering says that a shape depends on it. Exits with 1 if a case is wrong, or fails other than by a refusal.
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.lengths import LENGTH_DEPENDS_ON_DATA
from edgebake.compiler.onnx.passes import run_passes
from edgebake.compiler.onnx.preparing import preparations
from edgebake.compiler.onnx.reference import Arrays, Reference
from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.compiler.tensorflow.in_memory import lowered_to_tflite
from edgebake.compiler.tensorflow.lowering.lowering import Lowering, VariableShape
from edgebake.compiler.tensorflow.lowering.tensors import LaidOut
from edgebake.compiler.tflite.flatbuffer import Graph
from edgebake.compiler.tflite.reader import from_bytes
from edgebake.inference.runtimes.litert import open_interpreter
from edgebake.inference.runtimes.runner import encode_inputs
from edgebake.patches.shims.registry import GRAPHSURGEON, shimmed
from edgebake.records.contract import Contract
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


def agree(case: Any, found: Sequence[np.ndarray]) -> bool:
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


def is_eligible(case: Any) -> bool:
    inputs, outputs = case.data_sets[0]
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype.name in TYPES for x in (*inputs, *outputs)):
        return False
    if any(map(is_left_out, nodes_of(case.model.graph))):
        return False
    try:
        return agree(case, list(evaluate(case.model, inputs).values()))
    except Exception:  # ONNX Runtime's errors share no base class
        return False


def to_tflite(model: onnx.ModelProto, inputs: Arrays, may_fix: bool = True) -> tuple[Graph, Contract, Arrays]:
    """Also gives the inputs that the file takes. If it may, it makes constants of those that a shape depends on."""
    with shimmed(GRAPHSURGEON):
        model = run_passes(model, preparations(()), Reference(model, inputs).error_of_model).model
    named = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    fixed = {name for name, array in named.items() if not array.size}
    while True:
        fed = {name: array for name, array in named.items() if name not in fixed} or {"": np.zeros(1, np.float32)}
        function = functools.partial(with_constants, Lowering(model), named, list(fed))
        try:
            graph, contract = lowered_to_tflite(model, function, list(fed.values()))
        except VariableShape as refusal:
            if not may_fix or fixed.issuperset(refusal.inputs):
                raise
            fixed.update(refusal.inputs)
        else:
            return graph, contract, list(fed.values())


def with_constants(
    lowering: Lowering, arrays: dict[str, np.ndarray], names: list[str], variables: list[LaidOut]
) -> list[LaidOut]:
    given = dict(zip(names, variables, strict=True))
    return lowering([given.get(name) or LaidOut.of(array) for name, array in arrays.items()])


def run_flatbuffer(graph: Graph, contract: Contract, inputs: Arrays) -> Arrays:
    """Arrays are in ONNX's axis order."""
    interpreter, _ = open_interpreter(graph.to_bytes(), threads=1)
    for index, array in zip(graph.main.inputs, encode_inputs(inputs, contract), strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    results = map(interpreter.get_tensor, graph.main.outputs)
    orders = (tensor.permutation or range(len(tensor.shape)) for tensor in contract.outputs)
    return [y.transpose(np.argsort(order)) for y, order in zip(results, orders, strict=True)]


def run_translated(graph: Graph, contract: Contract, inputs: Arrays) -> Arrays:
    """The same, once the file is translated back as it is for onnx_int8."""
    return list(evaluate(to_onnx(from_bytes(graph.to_bytes()), contract), inputs).values())


def outcome(case: Any, goes_back: bool) -> tuple[str, str]:
    try:
        inputs = list(map(np.asarray, case.data_sets[0][0]))
        graph, contract, fed = to_tflite(case.model, inputs)
        found = (run_translated if goes_back else run_flatbuffer)(graph, contract, fed)
    except StageError as refusal:
        return "refused", str(refusal)
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if not agree(case, found):
        return "wrong", f"{[x.ravel()[:8] for x in found]} for {[np.ravel(x)[:8] for x in case.data_sets[0][1]]}"
    return "right", "" if list(map(id, fed)) == list(map(id, inputs)) else "with constant inputs"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The converter and the runtimes write straight to the descriptor."""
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
    parser.add_argument("--back", action="store_true", help="translate each file back to ONNX, and run that")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    with silenced():
        for case in collect_testcases(None):
            is_chosen = not args.ops or any(node.op_type in args.ops for node in case.model.graph.node)
            if is_chosen and is_eligible(case):
                verdict, detail = outcome(case, args.back)
                counts.update([verdict, "eligible", *[detail] * (verdict == "right")])
                if args.verbose or verdict != "right":
                    print(f"{verdict:8}{case.name}  {detail}", flush=True)
    print(
        f"{counts['right']} of {counts['eligible']} eligible cases are right "
        f"({counts['right'] / max(1, counts['eligible']):.1%}), {counts['with constant inputs']} of them with some "
        f"input as a constant. Refused: {counts['refused']}. Wrong: {counts['wrong']}. Crashed: {counts['crashed']}."
    )
    return int(bool(counts["wrong"] or counts["crashed"] or not counts["eligible"]))


if __name__ == "__main__":
    sys.exit(main())
