"""edgebake build."""

import argparse
import json
from dataclasses import asdict

import yaml

from edgebake.building import BuildResult, execute, goals
from edgebake.cli.progress import show_progress
from edgebake.cli.summary import print_errors, print_summary, print_sweep
from edgebake.cli.terminal import add_recipe_arguments
from edgebake.config.compose import compose
from edgebake.engine.graph import lineage
from edgebake.planning.plan import make_plan
from edgebake.sweeps.points import expand
from edgebake.sweeps.running import SweepResult, plan_sweep, run_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep: build every combination of KEY=A,B")
    parser.add_argument("--cfg", action="store_true", help="print the composed recipe, and build nothing")


def run(args: argparse.Namespace) -> int:
    if args.cfg:
        return _print_recipes(args)
    result: BuildResult | SweepResult
    if args.multirun:
        sweep = plan_sweep(args.overrides, args.config_dir)
        with show_progress(len(lineage(sweep.goals))) as observer:
            result = run_sweep(sweep, observer)
    else:
        plan = make_plan(compose(args.overrides, args.config_dir))
        with show_progress(len(lineage(goals(plan)))) as observer:
            (result,) = execute([plan], observer)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    elif isinstance(result, SweepResult):
        print_sweep(result)
    else:
        print_summary(result)
    print_errors(result.errors)
    return result.exit_status


def _print_recipes(args: argparse.Namespace) -> int:
    points = [p.overrides for p in expand(args.overrides, args.config_dir)] if args.multirun else [args.overrides]
    recipes = [asdict(compose(overrides, args.config_dir)) for overrides in points]
    if args.json:
        print(json.dumps(recipes if args.multirun else recipes[0], indent=2))
    else:
        print(yaml.safe_dump_all(recipes, sort_keys=False, allow_unicode=True))
    return 0
