"""How the files did on the user's board, in the words of the summary, the report and the model card."""

from collections.abc import Mapping
from typing import NamedTuple

from ...records.manifest import Artifact
from ...records.verdict import DeviceVerdict
from .figures import error_figures, format_size, format_time, headline


class BoardLine(NamedTuple):
    """One file's figures on the board."""

    file: str
    verdict: DeviceVerdict
    metric: str
    sqnr: str
    latency: str
    latency_range: str
    memory: str


def describe_board(device: DeviceVerdict) -> str:
    runtime = device.runtime or {}
    where = (
        "an Edge TPU"
        if runtime.get("provider") == "edgetpu"
        else f"{device.threads} thread{'s' * (device.threads > 1)}"
    )
    return f"{device.name}, with {runtime.get('name')} {runtime.get('version')} on {where}"


def describe_costs(device: DeviceVerdict) -> str:
    """Returns a sentence on the time and the memory that a run takes there, or nothing if it was not timed."""
    line = _line("", device)
    memory = f", and {line.memory} of memory" * bool(line.memory)
    return f"On the board, a run takes {line.latency} ({line.latency_range}){memory}." * bool(line.latency)


def board_lines(artifacts: Mapping[str, Artifact]) -> dict[str, list[BoardLine]]:
    """Returns the files that were meant for the board, by the description of what ran them."""
    lines: dict[str, list[BoardLine]] = {}
    for artifact in artifacts.values():
        if device := artifact.verification.device:
            lines.setdefault(describe_board(device), []).append(_line(artifact.path, device))
    return lines


def _line(file: str, device: DeviceVerdict) -> BoardLine:
    return BoardLine(
        file,
        device,
        headline(device),
        error_figures(device)[1],
        "" if device.latency_ms is None else format_time(device.latency_ms),
        " to ".join(map(format_time, device.latency_range_ms or [])),
        "" if device.memory_bytes is None else format_size(device.memory_bytes),
    )
