"""edgebake tune."""

import argparse

from ..records.manifest import REPORT
from ..workflows.report.decision import without_build
from ..workflows.tuning.running import TuneResult, run_tuning
from .ending import Answer, choice_answer, print_answers, verdict_answer
from .progress import show_progress
from .summary import conclude, print_comparison, print_notices, print_summary
from .terminal import add_recipe_arguments, configs_of

add_arguments = add_recipe_arguments


def run(args: argparse.Namespace) -> int:
    with show_progress(0) as observer:
        result = run_tuning(args.overrides, configs_of(args), observer)
    print_notices(result.notices)
    return conclude(result, _print_result, args.json)


def _print_result(result: TuneResult) -> None:
    notes, again = result.comparison.notes, Answer("Build it again", [result.command])
    print_comparison(result.comparison, [] if result.build else result.errors)
    if result.build:
        print_summary(result.build, [choice_answer("Winner", notes), again])
        return
    advice = Answer("Try next", ["Loosen the limit that the closest trial misses, or use another model."])
    report = Answer("Report", [str(result.out / REPORT)])
    print_answers(
        [report, choice_answer("Closest", notes), again, verdict_answer(without_build(result.status)), advice]
    )
