"""edgebake build."""

import argparse
import json
from typing import TYPE_CHECKING

import yaml

from ..config.remembered import compose_once
from ..engine.graph import lineage
from ..planner.plan import make_plan
from ..records.files import plain
from ..workflows.building import BuildResult, execute, goals
from ..workflows.release.build_checks import of_builds
from ..workflows.release.naming import chosen_recipe, named_for_baseline
from .findings import add_report_arguments, reported
from .progress import show_planning, show_progress
from .summary import conclude, print_notices, print_summary, print_sweep
from .terminal import add_config_arguments, add_recipe_arguments, configs_of

if TYPE_CHECKING:
    from ..workflows.sweeps.running import SweepResult

# Whatever needs Hydra is imported where it is used, since a remembered recipe does without.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep: build every combination of KEY=A,B")
    parser.add_argument("--cfg", action="store_true", help="print the composed recipe, and build nothing")
    add_report_arguments(parser)


def more_help(words: list[str]) -> str:
    from ..config.descriptions import descriptions, groups

    add_config_arguments(parser := argparse.ArgumentParser(add_help=False))
    members = groups(configs_of(parser.parse_known_args(words)[0]))
    lines = ["groups (GROUP=MEMBER):", *(f"  {name}: {', '.join(own)}" for name, own in members.items())]
    lines += ["", "keys (KEY=VALUE; --cfg prints their values):"]
    return "\n".join([*lines, *(f"  {key:31} {text}" for key, text in descriptions().items())])


def run(args: argparse.Namespace) -> int:
    if args.cfg:
        return _print_recipes(args)
    if args.multirun:
        points = reported("build", args, lambda: _sweep(args), lambda done: of_builds(_by_point(done)))
        print_notices(points.notices)
        return conclude(points, print_sweep, args.json)
    results = reported("build", args, lambda: _build(args), of_builds)
    return conclude(next(iter(results.values())), print_summary, args.json)


def _build(args: argparse.Namespace) -> dict[str, BuildResult]:
    """Returns the result under the name that the build would be released with."""
    words, configs = args.overrides, configs_of(args)
    plan = make_plan(named_for_baseline(compose_once(words, configs), words, configs))
    with show_progress(len(lineage(goals(plan)))) as observer:
        (result,) = execute([plan], observer)
    return {plan.recipe.release.name or chosen_recipe(words, configs) or result.out.name: result}


def _sweep(args: argparse.Namespace) -> "SweepResult":
    from ..workflows.sweeps.running import plan_sweep, run_sweep

    with show_planning() as progress:
        sweep = plan_sweep(args.overrides, configs_of(args), progress)
    with show_progress(len(lineage(sweep.goals))) as observer:
        return run_sweep(sweep, observer)


def _by_point(sweep: "SweepResult") -> dict[str, BuildResult]:
    return {done.point.folder: done.build for done in sweep.points}


def _print_recipes(args: argparse.Namespace) -> int:
    from ..config.compose import compose
    from ..workflows.sweeps.points import compose_each, expand

    words, configs = args.overrides, configs_of(args)
    recipes = plain(compose_each(expand(words, configs), configs) if args.multirun else [compose(words, configs)])
    if args.json:
        print(json.dumps(recipes if args.multirun else recipes[0], indent=2))
    else:
        print(yaml.safe_dump_all(recipes, sort_keys=False, allow_unicode=True))
    return 0
