"""python -m tools.benchmark DATA WORK [JOB ...]. Run it on an idle machine. docs/benchmarks.md describes the jobs."""

import argparse
import compileall
import functools
from collections.abc import Callable
from pathlib import Path

import edgebake
import edgebake.patches
from tools.benchmark import growth, peers
from tools.benchmark.processes import Bench

JOBS: dict[str, Callable[[Bench], None]] = {
    "pose320": functools.partial(peers.pose, size=320),
    "pose640": functools.partial(peers.pose, size=640),
    "resnet18": functools.partial(peers.classifier, name="resnet18"),
    "resnet50": functools.partial(peers.classifier, name="resnet50"),
    "sweep": growth.sweep,
    "images": growth.images,
    "points": growth.points,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a scratch folder, which keeps the peers' environments")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"all by default: {', '.join(JOBS)}")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}")
    for package in (edgebake, edgebake.patches):  # as an install that is not editable would have it
        compileall.compile_dir(package.__path__[0], quiet=1)
    for job in args.jobs or JOBS:
        print(f"\n## {job}\n", flush=True)
        JOBS[job](Bench(args.data.resolve(), args.work.resolve() / job, args.repeats))


if __name__ == "__main__":
    main()
