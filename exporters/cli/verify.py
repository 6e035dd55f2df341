"""edgebake verify."""

import argparse

from ..workflows.release.verifying import verify
from .findings import add_report_arguments, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a bundle, its archive, a folder of those, or a build's output folder"
    )
    parser.add_argument("--strict", action="store_true", help="fail if an artifact cannot run here or is unverified")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return report("verify", args, lambda: verify(args.path, strict=args.strict))
