"""python -m tools.mutation OUT [OUT ...]. Each OUT is a build with a good tflite_int8; see docs/internals.md."""

import argparse
import runpy
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from edgebake.compiler.tflite.reader import from_bytes
from edgebake.compiler.tflite.writer import to_bytes
from tools.mutation import damage
from tools.mutation.build import Arrays, Build

_BROKEN = 0.75  # of the good file's score
Run = Callable[[list[Arrays]], list[Arrays]]


def mutants(build: Build, good: Run, seed: int, each: int) -> Iterator[tuple[str, Run]]:
    """Damage to an output is done to its values, as an op at the end of the file would."""
    columns = [np.stack(column) for column in zip(*good(build.inputs), strict=True)]
    for draw in range(each):
        for harm in damage.OF_LAYERS:
            graph = from_bytes(build.content)
            try:
                harm(graph, _generator(seed, harm.__name__, draw, build))
            except LookupError:
                continue
            yield harm.__name__, partial(build.run, to_bytes(graph))
        for choose in damage.OF_OUTPUTS:
            random = _generator(seed, choose.__name__, draw, build)
            position = int(random.integers(len(columns)))
            step = build.contract.outputs[position].scale or float(np.ptp(columns[position])) / 255
            try:
                change = choose(columns[position], step, random)
            except LookupError:
                continue
            yield choose.__name__, partial(_changed, good, position, change)


def _generator(seed: int, name: str, draw: int, build: Build) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), draw, *build.contract.outputs[0].shape])


def _changed(good: Run, position: int, change: damage.Change, inputs: list[Arrays]) -> list[Arrays]:
    return [[change(array) if p == position else array for p, array in enumerate(sample)] for sample in good(inputs)]


def try_build(out: Path, build: Build, seed: int, each: int) -> Counter[str]:
    outputs = {id(inputs): build.run(build.content, inputs) for inputs in (build.inputs, build.scored_inputs)}

    def good(inputs: list[Arrays]) -> list[Arrays]:
        return outputs[id(inputs)]

    full, failed = build.score(good(build.scored_inputs)), build.failed_checks(good(build.inputs))
    print(f"{out}: scores {full:.4g}, and {f'FAILS {sorted(failed)}' if failed else 'passes'}", flush=True)
    counts = Counter({"good files": 1, "good files failed": int(bool(failed))})
    for name, run in mutants(build, good, seed, each):
        counts["mutants"] += 1
        if (score := build.score(run(build.scored_inputs))) <= _BROKEN * full:
            failed = build.failed_checks(run(build.inputs))
            is_open = bool(failed) and all(check.endswith("?") for check in failed)
            counts.update({"broken": 1, "caught": int(bool(failed)), "only in doubt": int(is_open)})
            print(f"  {name:22} {score:8.4g}  {' '.join(sorted(failed)) or 'MISSED'}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outs", nargs="+", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=3, help="mutants of each kind, per model")
    parser.add_argument(
        "--scorer",
        metavar="FILE.py:FUNCTION",
        help="from OUT, gives held-out inputs and a function that scores their outputs. Without it, or where it "
        "gives None, the score is the task's agreement on the build's own evaluation samples",
    )
    args = parser.parse_args()
    file, _, function = (args.scorer or "").rpartition(":")
    scorer = runpy.run_path(file)[function] if args.scorer else None
    total = Counter[str]()
    for out in args.outs:
        total.update(try_build(out, Build(out, scorer), args.seed, args.each))
    print(", ".join(f"{count} {name}" for name, count in total.items()))
    return int(total["good files failed"] > 0 or total["caught"] < 0.99 * total["broken"])


if __name__ == "__main__":
    sys.exit(main())
