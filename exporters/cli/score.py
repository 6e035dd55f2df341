"""edgebake score."""

import argparse
from pathlib import Path

from ..config.remembered import compose_once
from ..workflows.building import BuildResult
from ..workflows.release.build_checks import of_builds
from ..workflows.release.naming import named_for_baseline
from ..workflows.scoring.running import score_file
from .findings import add_report_arguments, reported
from .progress import show_progress
from .summary import conclude, print_summary
from .terminal import add_recipe_arguments, configs_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .tflite or ONNX file that another tool made from the model")
    add_recipe_arguments(parser)
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    result = reported("score", args, lambda: _score(args), lambda done: of_builds({Path(args.file).name: done}))
    return conclude(result, print_summary, args.json)


def _score(args: argparse.Namespace) -> BuildResult:
    words, configs = args.overrides, configs_of(args)
    recipe = named_for_baseline(compose_once(words, configs), words, configs)
    with show_progress(0) as observer:
        return score_file(args.file, recipe, words, observer)
