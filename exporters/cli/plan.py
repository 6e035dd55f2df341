"""edgebake plan."""

import argparse
import json

from rich import box
from rich.table import Table
from rich.text import Text

from ..workflows.api import plan
from .terminal import add_recipe_arguments, console

add_arguments = add_recipe_arguments


def run(args: argparse.Namespace) -> int:
    steps = plan(args.overrides, config_dir=args.config_dir, config_name=args.config_name)
    if args.json:
        print(json.dumps({"stages": [vars(step) for step in steps]}, indent=2))
        return 0
    table = Table("stage", "", "why", box=box.SIMPLE_HEAD)
    for step in steps:
        table.add_row(step.name, Text("cached", "green") if step.cached else Text("will run", "yellow"), step.reason)
    console().print(table)
    print(f"{sum(step.cached for step in steps)} of {len(steps)} stages are cached.")
    return 0
