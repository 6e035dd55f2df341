"""edgebake tune."""

import argparse
import json

from ..workflows.tuning.running import run_tuning
from .progress import show_progress
from .summary import print_comparison, print_errors, print_notices, print_summary
from .terminal import add_recipe_arguments, configs_of

add_arguments = add_recipe_arguments


def run(args: argparse.Namespace) -> int:
    with show_progress(0) as observer:
        result = run_tuning(args.overrides, configs_of(args), observer)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print_comparison(result.comparison)
        if result.build:
            print_summary(result.build)
        print(f"To build it again: {result.command}")
    print_notices(result.notices)
    print_errors(result.errors)
    return result.exit_status
