"""python -m tools.benchmark DATA WORK [JOB ...]. Run it on an idle machine. docs/benchmarks.md describes the jobs."""

import argparse
import compileall
import functools
from collections.abc import Callable
from pathlib import Path

import edgebake
import edgebake.patches
from tools.benchmark import growth, peers, tenfold
from tools.benchmark.processes import Bench
from tools.benchmark.results import Results
from tools.benchmark.summary import Row, job_table, overview

JOBS: dict[str, Callable[[Bench], list[Row]]] = {
    "pose320": functools.partial(peers.pose, size=320),
    "pose640": functools.partial(peers.pose, size=640),
    "resnet18": functools.partial(peers.classifier, name="resnet18"),
    "resnet50": functools.partial(peers.classifier, name="resnet50"),
    **{
        name: functools.partial(peers.scorecard_model, name=name)
        for name in ("efficientnet_lite0", "yolox_nano", "monodepth_small")
    },
    "sweep": growth.sweep,
    "images": growth.images,
    "nodes": tenfold.nodes,
    "samples": tenfold.samples,
    "points": tenfold.points,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a scratch folder, which keeps the results and the peers' environments")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"all by default: {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--table", action="store_true", help="run nothing, and print the results that are kept")
    args = parser.parse_intermixed_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    for package in (edgebake, edgebake.patches):  # as an install that is not editable would have it
        compileall.compile_dir(package.__path__[0], quiet=1)
    results = Results(args.work / "benchmark.json", list[Row])
    for job in args.jobs or (results.read() if args.table else JOBS):
        print(f"## {job}\n", flush=True)
        if not args.table:
            results.keep(job, JOBS[job](Bench(args.data.resolve(), args.work.resolve() / job, args.repeats)))
        rows = results.read().get(job)
        print(job_table(rows) if rows else "Not run.", end="\n\n", flush=True)
    print(f"## All jobs that have been run\n\n{overview(results.read())}")


if __name__ == "__main__":
    main()
