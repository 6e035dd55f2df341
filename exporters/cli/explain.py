"""edgebake explain."""

import argparse
import json
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from ..records.shells import join_command
from ..workflows.explaining import explain
from ..workflows.report.figures import format_size
from .progress import show_progress
from .terminal import console

_BAR_WIDTH = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT", help="the output folder of a build with an INT8 target")
    parser.add_argument("--target", help="which target to explain; default: the first INT8 one")
    parser.add_argument(
        "--top",
        type=int,
        default=10,
        metavar="N",
        help="how many layers and warnings to list, besides the layers that a remedy names",
    )
    parser.add_argument("--cache", metavar="DIR", help="default: the cache that the build used")
    parser.add_argument("--json", action="store_true", help="print every layer as JSON")


def run(args: argparse.Namespace) -> int:
    with show_progress(1) as observer:
        report = explain(args.out, args.target, args.cache, observer)
    if args.json:
        print(json.dumps(report, indent=2))
        return 0
    _print_layers(report, args.top)
    for flag in report["flags"][: args.top]:
        print(f"{flag['tensor']}: {flag['message']}")
    _print_remedies(report)
    return 0


def _print_layers(report: dict[str, Any], top: int) -> None:
    """The worst layers, and every one that a remedy takes to float, each with all that its rules name."""
    advised = {name for remedy in report["remedies"] if remedy["helps"] for name in remedy["layers"]}
    table = Table("layer", "share of error", "", "SQNR alone", "output hurt most", box=box.SIMPLE_HEAD)
    floated = {rule["module"] for layer in report["layers"] if layer["module"] in advised for rule in layer["rules"]}
    table.add_column("must be in float together with")
    for position, layer in enumerate(report["layers"]):
        if position < top or layer["module"] in advised | floated:
            others = dict.fromkeys(rule["module"] for rule in layer["rules"] if rule["module"] != layer["module"])
            figures = f"{layer['share']:.1%}", "#" * round(layer["share"] * _BAR_WIDTH), f"{layer['sqnr_db']:.1f} dB"
            table.add_row(layer["module"], *figures, layer["hurts"], ", ".join(others) * (layer["module"] in advised))
    print(f"The layers of {report['target']} whose rounding adds most error, on {report['samples']} samples.")
    print('"SQNR alone" is what the outputs would have if only that layer were quantized.')
    console().print(table)


def _print_remedies(report: dict[str, Any]) -> None:
    if report["remedies"]:
        table = Table("remedy", "in integers", "SQNR", "gain", "size", "verdict", box=box.SIMPLE_HEAD)
        for each in report["remedies"]:
            figures = f"{each['sqnr_db']:.1f} dB", f"{each['gain_db']:+.1f} dB", format_size(each["size"])
            table.add_row(each["reason"], "yes" if each["is_integer"] else "no", *figures, each["status"])
        print(f"\nThe worst output has an SQNR of {report['sqnr_db']:.1f} dB. Each remedy was built and measured:")
        console().print(table)
    for each in (each for each in report["remedies"] if each["helps"]):
        mark = " (start here)" * (each["overrides"] == report["overrides"])
        print(f"{each['reason']}{mark}. Add this to your build command:\n  {join_command(each['overrides'])}")
    if not report["overrides"]:
        print("No remedy made a clear difference. Try quant=best, more calibration samples, or retraining.")
