"""Accuracy against a cost, as coordinates for the page to draw."""

import math
from collections.abc import Callable

from msgspec import Struct

from ...records.figures import is_share
from .rows import Comparison, Row

LEFT, RIGHT, TOP, BOTTOM = 52, 350, 14, 210
WIDTH, HEIGHT = RIGHT + 10, BOTTOM + 42
_LABEL_WIDTH = 17


class Dot(Struct, frozen=True):
    number: int  # of its row in the table
    row: Row
    x: float
    y: float
    whisker: tuple[float, float]
    label_x: float | None  # where its number fits, level with it


class Plot(Struct, frozen=True):
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[Dot]


def pareto_plots(comparison: Comparison) -> list[Plot]:
    """Against size and against latency, for each metric in the table."""
    plots = []
    for metric in dict.fromkeys(row.metric for row in comparison.rows if row.metric):
        rows = {number: row for number, row in enumerate(comparison.rows, 1) if row.metric == metric}
        unit, divisor = ("MB", 1e6) if max(row.size or 0 for row in rows.values()) >= 1e6 else ("kB", 1e3)
        sizes = {number: row.size / divisor for number, row in rows.items() if row.size}
        latencies = {number: row.latency_ms for number, row in rows.items() if row.latency_ms}
        where = "the board" if comparison.is_on_board else "this host"
        for label, costs in ((f"size ({unit})", sizes), (f"latency on {where} (ms)", latencies)):
            plots += [_plot(metric, label, rows, costs)] if costs else []
    return plots


def _plot(metric: str, label: str, rows: dict[int, Row], costs: dict[int, float]) -> Plot:
    factor, unit = (100, " (%)") if is_share(metric) else (1, "")
    values = {number: rows[number].value or 0.0 for number in costs}
    heights = {n: [factor * y for y in (value, *(rows[n].interval or (value, value)))] for n, value in values.items()}
    to_x, x_ticks = _axis(list(costs.values()), LEFT, RIGHT)
    to_y, y_ticks = _axis(
        [height for three in heights.values() for height in three], BOTTOM, TOP, 100 if unit else math.inf
    )
    spots = {number: (to_x(costs[number]), to_y(heights[number][0])) for number in costs}
    taken, dots = list(spots.values()), []
    for number in sorted(costs, key=lambda number: not rows[number].pareto):
        x, y = spots[number]
        beside = (x + side * step * _LABEL_WIDTH for step in range(1, 6) for side in (1, -1))
        free = (
            at
            for at in beside
            if LEFT < at < RIGHT and all(abs(at - u) > _LABEL_WIDTH - 1 or abs(y - v) > 10 for u, v in taken)
        )
        if label_x := next(free, None):
            taken.append((label_x, y))
        dots.append(Dot(number, rows[number], x, y, (to_y(heights[number][1]), to_y(heights[number][2])), label_x))
    return Plot(label, metric + unit, x_ticks, y_ticks, dots[::-1])


def _axis(
    values: list[float], start: int, end: int, most: float = math.inf
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    """It spans at least a tenth of the values' size, so that noise does not look like a difference."""
    low, high = min(values), max(values)
    margin = max((high - low) * 0.08, (max(abs(low), abs(high)) * 0.1 - (high - low)) / 2) or 1
    low, high = low - margin, high + margin
    excess = max(0, high - max(most + (high - low) * 0.05, *values))  # no share lies above 100%
    low, high = low - excess, high - excess
    power = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if (high - low) / (power * multiple) <= 6)

    def locate(value: float) -> float:
        return round(start + (end - start) * (value - low) / (high - low), 1)

    ticks = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return locate, [(locate(tick), f"{tick:.6g}") for tick in ticks]
