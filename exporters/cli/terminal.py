"""What the commands share in talking to a person."""

import argparse
import os
import sys

from rich.console import Console

from ..config.user_configs import UserConfigs, user_configs
from ..workflows.report.figures import format_size as format_size

_PIPED_WIDTH = 160


def console(*, stderr: bool = False) -> Console:
    """Users' own text passes through it, so nothing is read as markup."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if is_terminal else _PIPED_WIDTH
    )


def is_live() -> bool:
    return sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"


def add_recipe_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as recipe=demo or quant.method=kl")
    add_config_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder of your own recipes and config groups")
    parser.add_argument("-cn", "--config-name", metavar="NAME", help="use DIR/NAME.yaml as the root config")


def configs_of(args: argparse.Namespace) -> UserConfigs:
    return user_configs(args.config_dir, args.config_name)
