"""A comparison as CSV and as Markdown, in which users' text stays text."""

import csv
import io
import re
from typing import Any

from ..markdown import escaped, table
from ..report.rows import Comparison

_FIGURES = "target", "status", "metric", "value", "low", "high", "kept", "size", "host_latency_ms", "npu_share"
_LATER = "agreement", "sqnr_db", "arena_bytes", "is_winner", "is_tied", "recipe"  # last, so that no column moves


def to_csv(comparison: Comparison) -> bytes:
    text, keys = io.StringIO(), comparison.keys
    writer = csv.writer(text)
    writer.writerow(map(_inert, [*keys, *_FIGURES, "pareto", "folder", *comparison.own_metrics, *_LATER]))
    for row in comparison.rows:
        figures = row.value, *(row.interval or (None, None)), row.kept, row.size, row.latency_ms, row.npu_share
        settings = [row.values.get(key) for key in keys]
        cells = [*settings, row.target, row.status, row.metric, *figures, row.pareto, row.folder]
        cells += [*map(row.own_metrics.get, comparison.own_metrics), *(getattr(row, name) for name in _LATER)]
        writer.writerow(map(_inert, cells))
    return text.getvalue().encode(errors="backslashreplace")


def to_markdown(comparison: Comparison) -> bytes:
    header, *rows = comparison.ranked_cells()
    return f"{table(header, rows)}\n\n{escaped(' '.join(comparison.footnotes()))}\n".encode(errors="backslashreplace")


def _inert(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if is_formula else cell
