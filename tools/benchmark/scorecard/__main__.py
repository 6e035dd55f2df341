"""Runs what WORK/scorecard.json still lacks, and prints all of it as a table. EDGEBAKE_DATA names the data."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tools.benchmark import quantizers
from tools.benchmark.processes import UNUSABLE, Entrant
from tools.benchmark.quantizers import OnnxJob
from tools.benchmark.results import Results, markdown
from tools.benchmark.scorecard.cases import CASES, Trial

CONTENDERS: dict[str, Callable[[OnnxJob, Path], Entrant]] = {
    "edgebake": lambda job, work: quantizers.ours(job),
    "edgebake-mixed": lambda job, work: quantizers.ours(job, "quant.mixed=true"),
    "ai-edge-quantizer": quantizers.ai_edge_quantizer_on_our_float_file,
    "nncf": quantizers.nncf,
}
_TITLES = {"edgebake-mixed": "`quant.mixed=true`", "nncf": "NNCF"}


@dataclass
class Score:
    value: float | None = None
    eight_bit_share: float | None = None  # of a TFLite file's multiply-adds
    error: str | None = None


def judge(trial: Trial, contender: str, work: Path) -> Score:
    entrant = CONTENDERS[contender](trial.job, work)
    try:
        entrant.run()
        model = entrant.open()
        found = [model.run(sample) for sample in trial.samples]
    except UNUSABLE as error:
        return Score(error=" ".join(str(error).split())[:400])
    return Score(trial.score(found), eight_bit_share(entrant.file) if entrant.file.suffix == ".tflite" else None)


def eight_bit_share(file: Path) -> float:
    model, ops, work = (
        schema.ModelT.InitFromPackedBuf(file.read_bytes(), 0),
        schema.BuiltinOperator,
        {True: 0, False: 0},
    )
    weighted = ops.CONV_2D, ops.DEPTHWISE_CONV_2D, ops.TRANSPOSE_CONV, ops.FULLY_CONNECTED, ops.BATCH_MATMUL
    for graph, op in ((subgraph, op) for subgraph in model.subgraphs for op in subgraph.operators):
        code = model.operatorCodes[op.opcodeIndex]
        if (kind := max(code.builtinCode, code.deprecatedBuiltinCode)) in weighted:
            result, weights = graph.tensors[op.outputs[0]], graph.tensors[op.inputs[1]].shape
            each = np.prod(weights[-2:] if kind == ops.BATCH_MATMUL else weights, dtype=int)
            work[result.type == schema.TensorType.INT8] += int(each * np.prod(result.shape[:-1], dtype=int))
    return work[True] / max(1, sum(work.values()))


def table(scores: dict[str, Score]) -> str:
    """A score that reaches its bar is bold."""
    columns = [name for name in CONTENDERS if any(key.startswith(f"{name}/") for key in scores)]
    rows, reached = [], dict.fromkeys(columns, 0)
    for name, case in CASES.items():
        cells = []
        for contender in columns:
            score = scores.get(f"{contender}/{name}")
            if score is None or score.value is None:
                cells.append("not run" if score is None else "fails")
                continue
            reached[contender] += score.value >= case.bar
            share = score.eight_bit_share
            note = f" ({share:.0%} in 8 bits)" if share is not None and share < 0.995 else ""
            cells.append(("**{:.1f}**" if score.value >= case.bar else "{:.1f}").format(score.value) + note)
        rows.append([name, case.measure.unit, f"{case.bar:g}", *cells])
    rows.append(["Reach their bar", "", "", *(f"{reached[name]} of {len(CASES)}" for name in columns)])
    return markdown(["Model", "Measure", "Bar", *(_TITLES.get(name, name) for name in columns)], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark.scorecard", description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder, which keeps the results and the peers' environments")
    parser.add_argument("--contender", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--again", action="store_true", help="also run what has a result")
    parser.add_argument("--table", action="store_true", help="run nothing")
    args = parser.parse_args()
    work, data = args.work.resolve(), Path(os.environ.get("EDGEBAKE_DATA", "")).resolve()
    results = Results(work / "scorecard.json", Score)
    for name in [] if args.table else args.case:
        if not (due := [one for one in args.contender if args.again or f"{one}/{name}" not in results.read()]):
            continue
        if not (data / "models" / f"{name}.onnx").is_file():
            parser.error(f"set EDGEBAKE_DATA to the folder that has models/{name}.onnx; see docs/benchmarks.md")
        shutil.rmtree(folder := work / "scorecard" / name / "+".join(due), ignore_errors=True)
        trial = Trial(name, data, folder)
        for contender in due:
            results.keep(f"{contender}/{name}", score := judge(trial, contender, work))
            print(f"{name}, {contender}: {score.error or score.value}", file=sys.stderr, flush=True)
        for samples in folder.rglob("*.npz"):  # gigabytes in all
            samples.unlink()
        for store in folder.glob("round/*/cache"):
            shutil.rmtree(store)
    print(table(results.read()))


if __name__ == "__main__":
    main()
