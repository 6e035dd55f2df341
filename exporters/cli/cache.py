"""edgebake cache."""

import argparse
import json
import sys
import time
from collections import Counter

from rich import box
from rich.table import Table

from ..engine.locations import cache_folder
from ..engine.store import Store, Usage
from ..records.amounts import parse_bytes, parse_seconds
from ..records.errors import InputError
from .terminal import console, format_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action", choices=["info", "prune"], help="prune removes entries: by default, those unused for 30 days"
    )
    parser.add_argument("location", nargs="?", metavar="cache=DIR", help="the same as --cache")
    parser.add_argument("--cache", metavar="DIR", help="default: EDGEBAKE_CACHE, then your cache folder")
    parser.add_argument(
        "--max-size", metavar="SIZE", help="prune the oldest entries until this size is left, such as 5GB"
    )
    parser.add_argument("--older-than", metavar="AGE", help="prune what was not used for this long, such as 30d")
    parser.add_argument("--all", action="store_true", help="prune everything")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    store = Store(cache_folder(args.cache or (args.location or "").removeprefix("cache=")))
    removed = _prune(store, args) if args.action == "prune" else []
    usage = store.usage()
    totals = {"path": str(store.cache), "entries": len(usage), "size": sum(entry.size for entry in usage)}
    freed = sum(entry.size for entry in removed)
    if args.json:
        print(json.dumps(totals | {"removed": len(removed), "freed": freed}, indent=2))
        return 0
    if args.action == "prune":
        print(f"Removed {len(removed)} entries ({format_size(freed)}).")
    elif usage:
        sizes, counts = Counter[str](), Counter[str]()
        for entry in usage:
            stage = entry.stage.partition(":")[0]
            sizes[stage] += entry.size
            counts[stage] += 1
        table = Table("stage", "entries", "size", box=box.SIMPLE_HEAD)
        for stage, size in sizes.most_common():
            table.add_row(stage, str(counts[stage]), format_size(size))
        console().print(table)
    print(f"{store.cache} holds {len(usage)} entries ({format_size(sum(entry.size for entry in usage))}).")
    return 0


def _prune(store: Store, args: argparse.Namespace) -> list[Usage]:
    """With no limit given, whatever has not been used for 30 days."""
    age = args.older_than or (None if args.max_size else "30d")
    try:
        budget = parse_bytes(args.max_size, "--max-size") if args.max_size else None
        cutoff = time.time() - parse_seconds(age, "--older-than") if age else None
    except ValueError as error:
        raise InputError(f"{error}.") from error
    with store.in_use(alone=True, on_wait=lambda: print("Waiting for running builds to finish.", file=sys.stderr)):
        usage, doomed = store.usage(), []
        size = sum(entry.size for entry in usage)
        for entry in usage:
            if args.all or (cutoff is not None and entry.last_used < cutoff) or (budget is not None and size > budget):
                doomed.append(entry)
                size -= entry.size
        store.remove(doomed)
    return doomed
