"""Runs what WORK/scorecard.json still lacks, prints a line as each case ends, and then a table for each set.

EDGEBAKE_DATA names the pictures and the scorecard's models, and EDGEBAKE_HELD_OUT the models of the other two sets.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

from tools.benchmark.results import Results
from tools.benchmark.scorecard.cases import CASES, SETS
from tools.benchmark.scorecard.judging import PEERS, Score, judge
from tools.benchmark.scorecard.origins import BadData
from tools.benchmark.scorecard.tables import line, table
from tools.benchmark.scorecard.trial import Prepared, Trial

_OURS = {"edgebake": [], "edgebake-mixed": ["quant.mixed=true"]}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tools.benchmark.scorecard", description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder for the results, samples and peers' environments")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--set", nargs="+", choices=SETS, default=["scorecard"], help="the scorecard by default")
    which.add_argument("--case", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--contender", nargs="+", choices=[*_OURS, *PEERS], default=[*_OURS, *PEERS])
    parser.add_argument(
        "--draw", nargs="+", type=_natural, default=[0], metavar="N", help="seeds that choose the samples"
    )
    parser.add_argument("--override", nargs="+", default=[], metavar="KEY=VALUE", help="for edgebake's builds")
    parser.add_argument("--again", action="store_true", help="also run what has a result")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--prepare", action="store_true", help="only check the files and run the originals")
    instead.add_argument("--table", action="store_true", help="run nothing")
    return parser


def _natural(word: str) -> int:
    if not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word} is not a whole number from 0 up")
    return int(word)


def _run(prepared: Prepared, contender: list[str], draw: int, folder: Path, work: Path) -> Score:
    """Leaves the files and logs in `folder`, but not the samples and stores, which come to gigabytes."""
    shutil.rmtree(folder, ignore_errors=True)
    score = judge(Trial(prepared, folder, draw), contender, work)
    for store in list(folder.rglob("cache")):
        shutil.rmtree(store, ignore_errors=True)
    for samples in folder.rglob("*.npz"):
        samples.unlink()
    return score


def main() -> None:
    args = (parser := _parser()).parse_args()
    work, results = args.work.resolve(), Results(args.work / "scorecard.json", Score)
    names = args.case or [name for chosen in args.set for name in SETS[chosen]]
    contenders = [[name] if name in PEERS else ["edgebake", *_OURS[name], *args.override] for name in args.contender]
    if not args.table and not os.environ.get("EDGEBAKE_DATA"):
        parser.error("set EDGEBAKE_DATA to the folder that docs/benchmarks.md describes")
    for name in [] if args.table else names:
        runs = {f"{' '.join(words)}/{name}/{draw}": (words, draw) for draw in args.draw for words in contenders}
        due = [key for key in runs if args.again or key not in results.read()]
        if not (due or args.prepare):
            continue
        try:
            prepared = Prepared(name, Path(os.environ["EDGEBAKE_DATA"]).resolve(), work)
        except (BadData, FileNotFoundError) as error:
            raise SystemExit(str(error)) from None
        if args.prepare:
            print(f"{name}: {len(prepared.inputs)} samples", file=sys.stderr, flush=True)
            continue
        for key in due:
            words, draw = runs[key]
            folder = work / "scorecard" / name / "+".join([f"draw{draw}", *words]).replace("/", "_")
            results.keep(key, score := _run(prepared, words, draw, folder, work))
            print(line(key, score), file=sys.stderr, flush=True)
    for title, cases in SETS.items():
        if (chosen := {name: case for name, case in cases.items() if name in names}) and not args.prepare:
            print(f"## {title}\n\n{table(chosen, results.read())}\n")


if __name__ == "__main__":
    main()
