"""Measures single ops under XNNPACK on one thread, and prints the compiler's table of their times.

python -m tools.benchmark.kernel_times            the table, for quantization/kernel_table.py
python -m tools.benchmark.kernel_times FILE...    the estimate for each .tflite file, beside its measured time

A time is the least CPU time that the thread took in several rounds, so a busy machine changes it little.
"""

import itertools
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.quantization.costs import latency_as_written
from edgebake.compiler.quantization.kernel_times import Terms, kernel_name, terms
from edgebake.compiler.tflite.reader import read
from edgebake.compiler.tflite.writer import to_bytes
from tools.benchmark.probes import probes

_ROUNDS = 5
_HEADER = '''"""Nanoseconds for an op's call, and for each of its elements, runs and products, by op and type.

tools/benchmark/kernel_times.py prints this file. The ops that XNNPACK leaves to LiteRT's own kernels say so.
"""

TIMES: dict[str, dict[str, tuple[float, float, float, float]]] = {'''


class Timed:
    """A file in an interpreter, with the least time in which that has run it."""

    def __init__(self, content: bytes) -> None:
        self._interpreter, self.least = Interpreter(model_content=content, num_threads=1), float("inf")
        self._interpreter.allocate_tensors()
        self.is_delegated = any(op["op_name"] == "DELEGATE" for op in self._interpreter._get_ops_details())
        for found in self._interpreter.get_input_details():
            values = np.random.default_rng(0).uniform(0.1, 1, found["shape"]) * (100 if found["quantization"][0] else 1)
            self._interpreter.set_tensor(found["index"], values.astype(found["dtype"]))

    def measure(self, nanoseconds: float = 3e5) -> float:
        """Runs it for about this long, and at least twice. Returns the least time so far."""
        invoke: Callable[[], None] = self._interpreter.invoke
        end = time.thread_time_ns() + nanoseconds
        for count in itertools.count(1):
            start = time.thread_time_ns()
            invoke()
            self.least = min(self.least, (now := time.thread_time_ns()) - start)
            if count > 1 and now > end:
                break
        return self.least


def _chain(*kinds: type[ops.Elementwise]) -> float:
    """The time of these 8-bit ops, one after the other, on a few values."""
    builder = Builder(Graph())
    builder.graph.inputs = [x := builder.value([4], Quantization("int8", 1 / 256, -128))]
    for kind in kinds:
        x = builder.add(kind([x]))
    builder.graph.outputs = [x]
    return Timed(to_bytes(builder.graph)).measure(2e7)


def _fit(counts: list[Terms], times: list[float], call: float) -> np.ndarray:
    """The times per term, none of them negative, with the least relative error. That of a call is at least `call`."""
    rows, best = np.array(counts, float) / np.array(times)[:, None], (float("inf"), np.zeros(4))
    rest = 1 - call * rows[:, 0]
    for used in map(np.array, itertools.product([False, True], repeat=4)):
        found = np.zeros(4)
        found[used] = np.linalg.lstsq(rows[:, used], rest)[0] if used.any() else 0
        if found.min() >= 0 and (error := np.square(rows @ found - rest).sum()) < best[0] - 1e-9:
            best = error, found
    return best[1] + [call, 0, 0, 0]


def print_table() -> None:
    """Measures all probes, and prints what fits them."""
    inside, outside = (_chain(*[kind] * 101) for kind in (ops.Logistic, ops.Relu))
    call = (inside - _chain(ops.Logistic)) / 100
    overheads = {True: _chain(ops.Logistic) - call, False: _chain(ops.Relu) - (outside - _chain(ops.Relu)) / 100}
    split = (_chain(*[ops.Logistic, ops.Relu] * 101) - inside - outside + sum(overheads.values())) / 101
    timed = defaultdict[tuple[str, str], list[tuple[Terms, Timed]]](list)
    for dtype, graph in probes():
        timed[kernel_name(graph.ops[0]), dtype].append((terms(graph.ops[0]), Timed(to_bytes(graph))))
    for _, cases in itertools.product(range(_ROUNDS), timed.values()):
        for _, file in cases:
            file.measure()
    print(_HEADER)
    for name, keys in itertools.groupby(sorted(timed), key=lambda key: key[0]):
        print(f'    "{name}": {{')
        for key in keys:
            is_delegated = all(file.is_delegated for _, file in timed[key])
            times = [max(file.least - overheads[file.is_delegated], call) for _, file in timed[key]]
            fitted = _fit([counts for counts, _ in timed[key]], times, call)
            fitted[0] += 0 if is_delegated else split
            figures = ", ".join(f"{float(f'{each:.2g}'):g}" for each in fitted)
            print(f'        "{key[1]}": ({figures}),{"" if is_delegated else "  # LiteRT"}')
        print("    },")
    print("}")


def print_errors(files: list[str]) -> None:
    """Prints each file's estimated and measured microseconds."""
    timed = {file: Timed(Path(file).read_bytes()) for file in files}
    for _, each in itertools.product(range(_ROUNDS), timed.values()):
        each.measure(1e7)
    for file, each in timed.items():
        estimate = latency_as_written(read(Path(file)))
        print(f"{estimate / 1e3:10.0f} {each.least / 1e3:10.0f} {estimate / each.least - 1:+5.0%}  {file}")


if __name__ == "__main__":
    print_errors(sys.argv[1:]) if sys.argv[1:] else print_table()
