"""Reads what the compiler prints, and its .log files."""

import re
from dataclasses import dataclass, field

from ...records.devices import EdgeTpuFigures
from .locate import VERSION_BANNER

MAPPED = "Mapped to Edge TPU"
_ROW = re.compile(r"([A-Z][A-Z0-9_]*) +(\d+) +(\S.*)")
_NUMBER = re.compile(r"(.+): (\d+(?:\.\d+)?)(B|KiB|MiB|GiB)?")
_UNITS = {None: 1, "B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_MEMORY = {
    "on_chip_used_bytes": "On-chip memory used for caching model parameters",
    "on_chip_remaining_bytes": "On-chip memory remaining for caching model parameters",
    "off_chip_used_bytes": "Off-chip memory used for streaming uncached model parameters",
}
_SMALLER = "Try another input.size, head=raw, or edgetpu.search_delegate=true."
_INSPECT = "`edgebake inspect FILE --target edgetpu` names the op."

# Cause: (what gives it away, remedy). The most specific comes first.
CAUSES = {
    "op_version": ("Didn't find op for builtin opcode", f"An op version is newer than the compiler. {_INSPECT}"),
    "unknown_op": ("builtin_code out of range", f"An op is newer than the compiler. {_INSPECT}"),
    "custom_op": ("unresolved custom op", f"The compiler does not know a custom op. {_INSPECT}"),
    "dynamic_shapes": ("static-sized tensors", "A tensor's shape is not fixed. Export with static shapes."),
    "not_quantized": ("Model not quantized", "The model must be fully INT8, with static shapes."),
    "timeout": ("Compilation timeout.", f"An attempt ran out of time. Raise edgetpu.timeout. {_SMALLER}"),
    "large_activations": ("large activation tensors", f"The activations are too large. {_SMALLER}"),
    "crash": ("Segmentation fault|terminating with uncaught", f"The compiler crashed. {_SMALLER}"),
    "internal_error": ("Internal (compiler )?error", f"The compiler met an internal error. {_SMALLER}"),
    "invalid_model": ("Invalid model|could not be parsed", f"The compiler cannot read the model. {_INSPECT}"),
    "unexplained": (
        "Compilation failed|ERROR:",
        f"The compiler gave no reason, which usually means that the model is too large. {_SMALLER}",
    ),
}


@dataclass
class Summary:
    """One compiled model or segment. The .log has only the table; the terminal may have only the numbers."""

    numbers: dict[str, int] = field(default_factory=dict)
    rows: list[tuple[str, int, str]] = field(default_factory=list)

    @property
    def ops_total(self) -> int:
        return max(self.numbers.get("Total number of operations", 0), sum(count for _, count, _ in self.rows))

    @property
    def subgraphs(self) -> int | None:
        return self.numbers.get("Number of Edge TPU subgraphs")

    @property
    def ops_mapped(self) -> int:
        if self.rows:
            return sum(count for _, count, status in self.rows if status == MAPPED)
        # A fully mapped model gets no such line.
        fully_mapped = self.ops_total if self.subgraphs else 0
        return self.numbers.get("Number of operations that will run on Edge TPU", fully_mapped)

    def to_json(self) -> EdgeTpuFigures:
        return combine([self])


@dataclass
class CompilerOutput:
    version: str | None
    models: list[Summary]
    cause: str | None  # a key of CAUSES

    @property
    def outcome(self) -> str:
        if self.cause:
            return "failed"
        return "compiled" if any(model.ops_mapped for model in self.models) else "nothing_mapped"


def parse_output(text: str) -> CompilerOutput:
    lines = [line.strip() for line in text.splitlines()]
    models: list[Summary] = []
    for line in lines:
        if line.startswith(("Input model:", "Input:")):
            models.append(Summary())
        elif models and (row := _ROW.fullmatch(line)):
            models[-1].rows.append((row[1], int(row[2]), row[3]))
        elif models and (number := _NUMBER.fullmatch(line)):
            models[-1].numbers[number[1]] = round(float(number[2]) * _UNITS[number[3]])
    banner = VERSION_BANNER.search(text)
    return CompilerOutput(banner[1] if banner else None, models, _cause(lines) or (None if models else "unexplained"))


def combine(parts: list[Summary]) -> EdgeTpuFigures:
    """The figures of one model, summed over its segments. What the compiler did not print is None."""
    total, mapped = sum(part.ops_total for part in parts), sum(part.ops_mapped for part in parts)
    counts: dict[tuple[str, str], int] = {}
    for part in parts:
        for op, count, status in part.rows:
            counts[op, status] = counts.get((op, status), 0) + count
    rows = sorted(counts.items())  # the compiler's own order varies
    return {
        "ops_total": total,
        "ops_mapped": mapped,
        "mapped_share": mapped / total if total else 0.0,
        "subgraphs": _sum([part.subgraphs for part in parts]),
        "mapped": {op: count for (op, status), count in rows if status == MAPPED},
        "unmapped": [{"op": op, "count": count, "reason": status} for (op, status), count in rows if status != MAPPED],
        "memory": {key: _sum([part.numbers.get(label) for part in parts]) for key, label in _MEMORY.items()},
    }


def _sum(values: list[int | None]) -> int | None:
    return None if None in values else sum(value or 0 for value in values)


def _cause(lines: list[str]) -> str | None:
    """A later success makes up for a failure only when a delegate search retried it: segments stand alone."""
    complaints: list[str] = []
    given_up = attempt_open = False
    for line in lines:
        if line.startswith(("Input", "Output", "Operation log", "Intermediate tensors")):
            continue  # these hold the user's own names
        if line.startswith("Try to compile segment"):
            given_up = False
        elif line.startswith("Started a compilation"):
            attempt_open = True
        elif re.match("Models? compiled successfully", line):
            attempt_open = False
            complaints = complaints if given_up else []
        elif any(re.search(sign, line) for sign, _ in CAUSES.values()):
            complaints.append(line)
            given_up |= line.startswith("Compilation failed!")
    found = (cause for cause, (sign, _) in CAUSES.items() if re.search(sign, "\n".join(complaints)))
    return next(found, "unexplained" if attempt_open else None)
