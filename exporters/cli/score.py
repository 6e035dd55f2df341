"""edgebake score."""

import argparse
import json

from ..config.remembered import compose_once
from ..workflows.scoring.running import score_file
from .progress import show_progress
from .summary import print_errors, print_summary
from .terminal import add_recipe_arguments, configs_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .tflite or ONNX file that another tool made from the model")
    add_recipe_arguments(parser)


def run(args: argparse.Namespace) -> int:
    recipe = compose_once(args.overrides, configs_of(args))
    with show_progress(0) as observer:
        result = score_file(args.file, recipe, args.overrides, observer)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_summary(result)
    print_errors(result.errors)
    return result.exit_status
