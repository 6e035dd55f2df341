"""python -m tools.mutation.replay OUT [OUT ...] counts the broken mutants that made-up golden inputs catch in replay.

Each OUT is a build with a good tflite_int8. LiteRT's other kernels stand for right runtimes, which have to pass.
Of those, the reference kernels play no part in setting the tolerance.
"""

import argparse
import runpy
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgebake.config.sections import Release
from edgebake.inference.decoding.restore import restore
from edgebake.inference.runtimes.litert import TfliteFile
from edgebake.inference.runtimes.runner import decode_output, encode_inputs, file_name
from edgebake.records.manifest import read_artifact
from edgebake.workflows.release.drift import drift_problems
from edgebake.workflows.release.golden_inputs import measure_spread, most_telling, with_plain_kernels
from tools.mutation.__main__ import Run, mutants
from tools.mutation.build import TARGET, Arrays, Build

_BROKEN = 0.75  # of the good file's score
_KERNELS = (OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, OpResolverType.BUILTIN_REF)


def with_kernels(build: Build, kernels: OpResolverType) -> Run:
    interpreter = Interpreter(model_content=build.content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    file, contract = TfliteFile(interpreter, build.contract), build.contract

    def run(inputs: list[Arrays]) -> list[Arrays]:
        results = (file.invoke(encode_inputs(sample, contract)) for sample in inputs)
        return [[decode_output(found[file_name(t)], t) for t in contract.outputs] for found in results]

    return run


def replayer(out: Path, build: Build, count: int, seed: int) -> Callable[[Run], bool]:
    """Makes golden samples as a release does, and returns a function that tells whether a runtime fails on them."""
    contract, artifact = build.contract, read_artifact(out, TARGET)

    def good(sample: Arrays) -> Arrays:
        return restore(build.run(build.content, [sample])[0], contract)

    chosen = most_telling(good, contract, build.inputs, count, seed=seed)
    golden = [*map(good, chosen)]
    spread = measure_spread(good, contract, chosen, True, with_plain_kernels(out / artifact.path, contract))

    def fails(run: Run) -> bool:
        replayed = [restore(outputs, contract) for outputs in run(chosen)]
        return any(drift_problems(golden, replayed, contract.source_outputs, artifact.verification.outputs, spread))

    return fails


def broken_mutants(build: Build, seed: int, each: int) -> list[tuple[str, Run]]:
    known = {id(inputs): build.run(build.content, inputs) for inputs in (build.inputs, build.scored_inputs)}

    def good(inputs: list[Arrays]) -> list[Arrays]:
        return known.get(id(inputs)) or build.run(build.content, inputs)

    bar = _BROKEN * build.score(good(build.scored_inputs))
    tried = mutants(build, good, seed, each)
    return [(name, run) for name, run in tried if build.score(run(build.scored_inputs)) <= bar]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outs", nargs="+", type=Path, metavar="OUT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=3, help="mutants of each kind, per model")
    parser.add_argument("--golden", type=int, default=Release.golden, help="as release.golden")
    parser.add_argument("--scorer", metavar="FILE.py:FUNCTION", help="as for tools.mutation")
    args = parser.parse_args()
    file, _, function = (args.scorer or "").rpartition(":")
    scorer, total = runpy.run_path(file)[function] if args.scorer else None, Counter[str]()
    for out in args.outs:
        build = Build(out, scorer)
        fails, broken = replayer(out, build, args.golden, 0), broken_mutants(build, args.seed, args.each)
        missed = [name for name, run in broken if not fails(run)]
        refused = [kernels.name for kernels in _KERNELS if fails(with_kernels(build, kernels))]
        print(f"{out}: {len(broken)} broken, missed {missed}, right kernels that fail {refused}", flush=True)
        total.update({"broken": len(broken), "caught": len(broken) - len(missed), "right kernels failed": len(refused)})
    print(", ".join(f"{count} {name}" for name, count in total.items()))
    return int(total["right kernels failed"] > 0 or total["caught"] < 0.95 * total["broken"])


if __name__ == "__main__":
    sys.exit(main())
