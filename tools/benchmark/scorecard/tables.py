"""The results as text. Each is kept under the key CONTENDER/CASE/DRAW."""

import statistics
from collections import defaultdict
from collections.abc import Iterable

from tools.benchmark.results import markdown
from tools.benchmark.scorecard.cases import CASES, Case
from tools.benchmark.scorecard.judging import PEERS, Score


def line(key: str, score: Score) -> str:
    """One result, as it comes in."""
    case = CASES[key.split("/")[-2]]
    facts = {
        f"{{:.1f}} of {case.bar:g} {case.measure.unit}": score.value,
        "{:.0%} in 8 bits": score.eight_bit_share,
        "speedup {:.2f}": score.speedup,
        "built in {:.0f} s": score.seconds,
        "{:.0f} s of CPU": score.cpu_seconds,
        "{}": score.error,
    }
    return f"{key}: {', '.join(form.format(fact) for form, fact in facts.items() if fact is not None)}"


def table(cases: dict[str, Case], scores: dict[str, Score]) -> str:
    """Each figure is the mean over the draws that have been run. A score that reaches its bar is bold."""
    draws: dict[str, dict[str, list[Score]]] = defaultdict(lambda: defaultdict(list))
    for key, score in scores.items():
        contender, name, _ = key.rsplit("/", 2)
        if name in cases:
            draws[contender][name].append(score)
    columns = [
        ["Model", *cases, "Reach their bar"],
        ["Measure", *(case.measure.unit for case in cases.values()), ""],
        ["Bar", *(f"{case.bar:g}" for case in cases.values()), ""],
    ]
    for contender in sorted(draws, key=lambda name: (name in PEERS, name)):
        columns += _columns(contender, [(case, draws[contender][name]) for name, case in cases.items()])
    header, *rows = zip(*columns, strict=True)
    return markdown(header, rows)


def _columns(contender: str, rows: list[tuple[Case, list[Score]]]) -> list[list[str]]:
    """Its scores, its speedups if it makes TFLite files, and its build times."""
    cells = [_cell(draws, case.bar) for case, draws in rows]
    reached = sum(cell.startswith("**") for cell in cells)
    columns = [[contender, *cells, f"{reached} of {len(rows)}"]]
    speedups = [_mean(score.speedup for score in draws) for _, draws in rows]
    if known := [speedup for speedup in speedups if speedup is not None]:
        total = f"{sum(speedup >= 1 for speedup in known)} of {len(known)} no slower"
        columns.append(["Speedup", *("" if speedup is None else f"{speedup:.2f}" for speedup in speedups), total])
    times = [_mean(score.seconds for score in draws) for _, draws in rows]
    return [*columns, ["Build", *("" if seconds is None else f"{seconds:.0f} s" for seconds in times), ""]]


def _cell(draws: list[Score], bar: float) -> str:
    """One draw that fails makes the case fail."""
    mean = _mean(score.value for score in draws)
    if mean is None or any(score.value is None for score in draws):
        return "fails" if draws else "not run"
    notes = [f"{len(draws)} draws"] * (len(draws) > 1)
    if (share := _mean(score.eight_bit_share for score in draws)) is not None and share < 0.995:
        notes.append(f"{share:.0%} in 8 bits")
    value = f"**{mean:.1f}**" if mean >= bar else f"{mean:.1f}"
    return f"{value} ({', '.join(notes)})" if notes else value


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 6) if known else None
