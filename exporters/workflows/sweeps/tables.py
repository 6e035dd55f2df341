"""A comparison as CSV and as Markdown, in which users' text stays text."""

import csv
import io
import re
from typing import Any

from ..report.rows import Comparison

_FIGURES = "target", "status", "metric", "value", "low", "high", "kept", "size", "host_latency_ms", "npu_share"
# An underscore between letters is plain text already, and keys are full of them.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#!$@]|:(?=/)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])")


def to_csv(comparison: Comparison) -> bytes:
    text, keys = io.StringIO(), comparison.keys
    writer = csv.writer(text)
    writer.writerow(map(_inert, [*keys, *_FIGURES, "pareto", "folder", *comparison.own_metrics]))
    for row in comparison.rows:
        figures = row.value, *(row.interval or (None, None)), row.kept, row.size, row.latency_ms, row.npu_share
        settings = [row.values.get(key) for key in keys]
        cells = [*settings, row.target, row.status, row.metric, *figures, row.pareto, row.folder]
        writer.writerow(map(_inert, [*cells, *map(row.own_metrics.get, comparison.own_metrics)]))
    return text.getvalue().encode(errors="backslashreplace")


def to_markdown(comparison: Comparison) -> bytes:
    header, *lines = ([*map(escape_markdown, line)] for line in comparison.cells())
    table = [f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines)]
    return "\n".join([*table, "", escape_markdown(" ".join(comparison.footnotes())), ""]).encode(
        errors="backslashreplace"
    )


def escape_markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(text.split()))


def _inert(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if is_formula else cell
