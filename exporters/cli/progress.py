"""Progress on standard error: live in a terminal, plain lines anywhere else."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..engine.graph import Node
from ..engine.scheduler import Observer, Outcome
from .terminal import console, is_live

_WAITING = " (for another build)"
_MANY_POINTS, _SECONDS_BETWEEN_LINES = 16, 2


@contextlib.contextmanager
def show_planning() -> Iterator[Callable[[int, int], None]]:
    """Of a sweep's points."""
    with console(stderr=True).status("planning") if is_live() else contextlib.nullcontext() as status:
        due = time.monotonic()

        def show(done: int, total: int) -> None:
            nonlocal due
            line = f"planning point {done + 1:,} of {total:,}"
            if status:
                status.update(line)
            elif total >= _MANY_POINTS and time.monotonic() >= due:
                print(line, file=sys.stderr, flush=True)
                due = time.monotonic() + _SECONDS_BETWEEN_LINES

        yield show


@contextlib.contextmanager
def show_progress(total: int) -> Iterator[Observer]:
    """`total` is 0 where the number of stages is not known ahead."""
    if not is_live():
        yield _print_line
        return
    from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=console(stderr=True), transient=True) as progress:
        overall, running, settled = progress.add_task("planning"), dict[Node, TaskID](), set()

        def observe(node: Node, outcome: Outcome) -> None:
            if node in running:
                progress.remove_task(running.pop(node))
            if outcome.status in ("waiting", "running"):
                running[node] = progress.add_task(f"  {node.name}{_WAITING * (outcome.status == 'waiting')}")
            else:
                settled.add(node)
                if outcome.status != "skipped" and not outcome.cached:
                    progress.console.print(_line(node, outcome), style="dim" if outcome.status == "done" else "red")
            progress.update(
                overall, description=f"{len(settled)}{f' of {max(total, len(settled))}' * bool(total)} stages"
            )

        yield observe


def _print_line(node: Node, outcome: Outcome) -> None:
    if not outcome.cached:
        print(_line(node, outcome), file=sys.stderr, flush=True)


def _line(node: Node, outcome: Outcome) -> str:
    took = f" in {outcome.seconds:.1f} s" if outcome.status in ("done", "failed") else ""
    return f"{outcome.status:8}{node.name}{took}{_WAITING * (outcome.status == 'waiting')}"
