"""edgebake release."""

import argparse

from ..engine.graph import lineage
from ..workflows.building import goals
from ..workflows.release.checks import Findings
from ..workflows.release.releasing import plan_release, run_release
from .findings import add_report_arguments, report
from .progress import show_progress
from .terminal import add_recipe_arguments, configs_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recipe_arguments(parser)
    add_report_arguments(parser)


def run(args: argparse.Namespace) -> int:
    def work() -> Findings:
        planned = plan_release(args.overrides, configs_of(args))
        stages = lineage(node for candidate in planned.candidates for node in goals(candidate.plan))
        with show_progress(len(stages)) as observer:
            return run_release(planned, observer)

    return report("release", args, work)
