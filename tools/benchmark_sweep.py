"""Times a 12-point sweep against one build with the same evaluation, each from an empty store.

    python tools/benchmark_sweep.py model=ultralytics model.weights=... calibration.path=... eval.path=...

Run it on an idle machine. It fails if the model is converted more than once, or the sweep takes over 3 builds.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from typing import Any

_BUILD = ["calibration.count=100"]
_SWEEP = ["-m", "quant.method=minmax,percentile,mse,kl", "calibration.count=25,50,100"]
_CONVERSIONS = ("onnx", "saved_model", "tflite_fp32")
_MOST_BUILDS = 3


def run_cold(words: list[str]) -> tuple[float, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "edgebake", "build", "--json", *words, f"out={folder}/o", f"cache={folder}/c"]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    if done.returncode not in (0, 3):  # a point that misses its gate has still done all its work
        raise SystemExit(done.stderr)
    return seconds, json.loads(done.stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="+")
    parser.add_argument("--repeats", type=int, default=1, help="pairs of runs; the medians are compared")
    args = parser.parse_args()
    job, builds, sweeps = ["targets=[tflite_int8]", *args.overrides], [], []
    for _ in range(args.repeats):
        builds.append(run_cold([*job, *_BUILD])[0])
        seconds, sweep = run_cold([*job, *_SWEEP])
        sweeps.append(seconds)
    runs, spent = Counter[str](), dict[str, float]()
    for stage in (stage for stage in sweep["stages"] if not stage["cached"]):
        runs[stage["name"]] += 1
        spent[stage["name"]] = spent.get(stage["name"], 0) + stage["seconds"]
    for name in sorted(spent, key=lambda name: -spent[name]):
        print(f"{name:28}{runs[name]:3} runs{spent[name]:8.1f} s")
    one, all_points = statistics.median(builds), statistics.median(sweeps)
    conversions = max(runs[name] for name in _CONVERSIONS)
    print(f"host: {sweep['latency_host']}")
    print(
        f"one build: {one:.1f} s; {len(sweep['points'])} points: {all_points:.1f} s, or {all_points / one:.2f} builds"
    )
    print(f"conversions: {conversions}")
    return int(conversions != 1 or all_points > _MOST_BUILDS * one)


if __name__ == "__main__":
    sys.exit(main())
