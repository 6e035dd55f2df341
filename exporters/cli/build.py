"""edgebake build."""

import argparse
import json
from dataclasses import asdict

import yaml

from edgebake.building import execute
from edgebake.cli.progress import show_progress
from edgebake.cli.summary import print_errors, print_summary
from edgebake.cli.terminal import add_recipe_arguments
from edgebake.config.compose import compose
from edgebake.engine.graph import lineage
from edgebake.planning.plan import make_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("--cfg", action="store_true", help="print the composed recipe, and build nothing")


def run(args: argparse.Namespace) -> int:
    recipe = compose(args.overrides, args.config_dir)
    if args.cfg:
        values = asdict(recipe)
        print(
            json.dumps(values, indent=2) if args.json else yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
        )
        return 0
    plan = make_plan(recipe)
    with show_progress(len(lineage(plan.goals))) as observer:
        (result,) = execute([plan], observer)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_summary(result)
    print_errors(result.errors)
    return result.exit_status
