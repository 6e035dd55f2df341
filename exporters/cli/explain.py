"""edgebake explain."""

import argparse
import json
import shlex
from pathlib import Path

from rich import box
from rich.table import Table

from ..planner.target import find_target
from ..workflows.explaining import explain
from .progress import show_progress
from .terminal import console

_BAR_WIDTH = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the output folder of a build with an INT8 target")
    parser.add_argument("--target", help="which artifact; default: the first that is INT8")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="how many layers and flags to list")
    parser.add_argument("--cache", metavar="DIR", help="default: the build's")
    parser.add_argument("--json", action="store_true", help="print every layer as JSON")


def run(args: argparse.Namespace) -> int:
    with show_progress(1) as observer:
        report = explain(args.out, args.target, args.cache, observer)
    if args.json:
        print(json.dumps(report, indent=2))
        return 0
    table = Table("layer", "share of error", "", "SQNR alone", "hurts most", box=box.SIMPLE_HEAD)
    for layer in report["layers"][: args.top]:
        bar = "#" * round(layer["share"] * _BAR_WIDTH)
        table.add_row(layer["module"], f"{layer['share']:.1%}", bar, f"{layer['sqnr_db']:.1f} dB", layer["hurts"])
    print(f"{report['target']}: output error with one layer quantized at a time, on {report['samples']} samples")
    console().print(table)
    for flag in report["flags"][: args.top]:
        print(f"{flag['tensor']}: {flag['message']}")
    if report["overrides"]:
        print(f"\nTo fix the worst, build again with:\n  {shlex.join(report['overrides'])}")
    else:
        is_npu = find_target(report["target"]).is_npu
        why = "An NPU cannot keep a layer in float" if is_npu else "The file would be mostly float with those in float"
        print(f"\n{why}. Try another quant.method, or retrain the worst layers.")
    return 0
