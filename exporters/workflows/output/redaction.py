"""Takes local folders, values of the environment and the names of samples out of what a build publishes."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...records.files import plain
from ...records.samples import Sample
from ...records.verdict import Verdict

if os.name == "nt":  # a path starts with a drive or a share, and a repr() doubles its backslashes
    _SEPARATORS, _SEPARATOR = "\\/", r"[\\/]+"
    _PATH_START = re.compile(r"(?:\\+\?\\+)?(?<!\w)[A-Za-z]:[\\/]+|(?<![\w\\])\\{2,}[\w.-]+\\+[^\\/\n:'\"]+\\+")
else:
    _SEPARATORS = _SEPARATOR = "/"
    _PATH_START = re.compile(r"(?<![\w.)\]}/-])/(?=[^\s/])|(?<=file://)/")
_PATH_PART = re.compile(rf"[^{re.escape(_SEPARATORS)}\n\0]{{1,255}}{_SEPARATOR}")
_NAME = re.compile(r"[\w.+-]*\w")
_PLAIN = re.compile(r"[A-Za-z]+|[\d.]+")
_NUMBERED = re.compile(r"(row|sample|noise) \d+")
_SHORTEST_SECRET = 6


def without_folders(text: str) -> str:
    """Cuts the folders of this machine off each absolute path. The names of ONNX tensors look alike, and stay."""
    pieces, done = [], 0
    for start, after_root in (match.span() for match in _PATH_START.finditer(text)):
        if start >= done and (end := _end_of_folders(text, start, after_root)):
            pieces.append(text[done:start] + "." * (text[end - 1] not in _SEPARATORS))
            done = end
    return "".join([*pieces, text[done:]])


def _end_of_folders(text: str, start: int, after_root: int) -> int | None:
    """Follows the path for as long as its folders exist. What lies below the working folder or a package root stays."""
    ends, at = list[int](), after_root
    while (part := _PATH_PART.match(text, at)) and os.path.isdir(text[start : part.end()]):  # noqa: PTH112
        ends.append(at := part.end())
    for own in (str(Path.cwd()), str(Path.home())):
        spelled = _SEPARATOR.join(map(re.escape, own.split(os.sep))) + rf"(?![\w-]|{_SEPARATOR})"  # noqa: PTH206
        if (whole := re.compile(spelled).match(text, start)) and whole.end() > at:
            return whole.end()
    if roots := [end for end in ends if Path(text[start:end]) in (Path.cwd(), *map(Path, sys.path))]:
        return roots[-1]
    # A folder at the top, such as /model, may share its name with the start of a tensor's.
    is_temporary = text.startswith(f"{tempfile.gettempdir()}/", start)
    is_real = (name := _NAME.match(text, at)) and os.path.lexists(text[start : name.end()])
    has_drive = text[start] != "/"
    return at if len(ends) > 1 or (ends and (is_temporary or is_real or has_drive)) else None


def redactor(settings: object = None) -> Callable[[str], str]:
    """Returns a function that cuts local folders from a text, and writes ${NAME} for a value of the environment.

    A short value, a plain word or a number counts only if it is in the recipe's `settings`: any text may hold those.
    """
    given = [*_texts(settings)]

    def is_private(value: str) -> bool:
        if len(value) < _SHORTEST_SECRET:
            return value in given and not _PLAIN.fullmatch(value)
        return not _PLAIN.fullmatch(value) or any(value in text for text in given)

    values = {value: f"${{{name}}}" for name, value in sorted(os.environ.items()) if value and is_private(value)}
    names = {value: name for value, name in values.items() if not os.path.isdir(value)}  # noqa: PTH112
    return lambda text: without_folders(replaced(text, names))


def _texts(settings: object) -> Iterator[str]:
    if isinstance(settings, dict | list):
        for item in settings.values() if isinstance(settings, dict) else settings:
            yield from _texts(item)
    elif isinstance(settings, str):
        yield settings


def map_texts(settings: Any, change: Callable[[str], str]) -> Any:
    if isinstance(settings, dict):
        return {key: map_texts(item, change) for key, item in settings.items()}
    if isinstance(settings, list):
        return [map_texts(item, change) for item in settings]
    return change(settings) if isinstance(settings, str) else settings


def redacted_summary(summary: Any, hide: Callable[[str], str]) -> Any:
    """Returns a sweep's or a search's summary without local folders, and with `hide` applied to its errors."""
    if isinstance(summary := plain(summary), dict):
        return {
            k: map_texts(v, hide) if k in ("errors", "error") else redacted_summary(v, hide) for k, v in summary.items()
        }
    if isinstance(summary, list):
        return [redacted_summary(item, hide) for item in summary]
    return map_texts(summary, without_folders)


def sample_numbers(samples: Iterable[Sample]) -> dict[str, str]:
    """For each sample that is named after the user's file, what to call it instead: its position in its set."""
    named = ((number, sample.name) for number, sample in enumerate(samples))
    return {name: f"sample {number}" for number, name in named if not _NUMBERED.fullmatch(name)}


def replaced(text: str, others: Mapping[str, str]) -> str:
    """Replaces each of these words where it stands alone, the longest first."""
    if not (found := sorted((word for word in others if word in text), key=len, reverse=True)):
        return text
    return re.sub(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, found))})(?![^\W_])", lambda match: others[match[0]], text)


def redact_verdict(verdict: Verdict, numbers: Mapping[str, Mapping[str, str]], redact: Callable[[str], str]) -> None:
    """Edits the verdict in place. `numbers` has the `sample_numbers` of each evaluation set, the main one first."""
    if verdict.device:
        redact_verdict(verdict.device, numbers, redact)
    verdict.reason = verdict.reason and redact(verdict.reason)
    verdict.failures, verdict.warnings = [*map(redact, verdict.failures)], [*map(redact, verdict.warnings)]
    for check in verdict.checks:
        check.reason = check.reason and redact(check.reason)
    for doubt in verdict.doubts:
        doubt.text = redact(doubt.text)
    for name, metrics in ((next(iter(numbers)), verdict.metrics), *((k, v.metrics) for k, v in verdict.sets.items())):
        for sample in (sample for metric in metrics.values() for sample in metric.worst):
            sample.name = numbers.get(name, {}).get(sample.name, sample.name)
