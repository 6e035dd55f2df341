"""A class list in lines, with the comments and column titles that people put in one."""

import csv
import re
from pathlib import Path

from ..records.errors import InputError

_COMMENT = re.compile(r"(#+|//)\s+\S.*|##+|#[-=]{2,}")  # "#" and "#1" are names, as in a set of characters
_NUMBERED = re.compile(r"([0-9]+)(?:\s*[:,;]\s*|\s+)(\S.*)")
_INDEX_TITLE = re.compile(r"(class|label|category)?(id|idx|index|no|num|number)|#|")
_NAME_TITLE = re.compile(r"((class|label|category|display|object|sign)?names?|class(es)?|labels?|category|categories)")
_ALSO_A_CLASS = ("name", "class", "label", "category")


def read_class_lines(text: str, path: Path) -> list[str] | dict[int, str]:
    """Names in order, or by index where the lines give one."""
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    if any(map(_COMMENT.fullmatch, lines[:2])):  # a block of comments may have empty lines
        while lines and (lines[0] == "#" or _COMMENT.fullmatch(lines[0])):
            del lines[0]
    lines = [line for line in lines if not _COMMENT.fullmatch(line)]
    if len(lines) < 2:
        return _by_number(lines) or lines
    if table := _table(lines, path):
        return table
    first, rest = lines[0], lines[1:]
    if (numbered := _by_number(lines)) or (numbered := _by_number(rest)):
        return numbered
    is_title = _NAME_TITLE.fullmatch(_plain(first))
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    if is_title and (is_sheet or first.endswith(":") or _plain(first) not in _ALSO_A_CLASS):
        return [row[0] for row in csv.reader(rest)] if is_sheet else rest
    if is_title or (re.match(r"#[^\W\d]", first) and not any(line.startswith("#") for line in rest)):
        raise InputError(
            f"{path}: '{first}' could be a title or the first class. Start a title with '# ', "
            f"or number the lines, as in '0 {first}'."
        )
    return lines


def _plain(title: str) -> str:
    return re.sub(r"[\s_\-:.\"\[\]]", "", title.lower())


def _by_number(lines: list[str]) -> dict[int, str]:
    found = {int(match[1]): match[2] for line in lines if (match := _NUMBERED.fullmatch(line))}
    # Names may begin with a number too ("20 km/h"), so numbering must start at 0 and never repeat.
    return found if 0 in found and len(found) == len(lines) else {}


def _table(lines: list[str], path: Path) -> list[str] | dict[int, str]:
    """Empty unless the first line names columns, and one of them holds the classes' names."""
    delimiter = next((mark for mark in "\t;," if mark in lines[0]), None)
    if delimiter is None:
        return []
    try:
        titles, *rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error:
        return []
    if not all(len(row) == len(titles) for row in rows):
        return []
    columns = {_plain(title): list(cells) for title, *cells in zip(titles, *rows, strict=True)}
    numeric = [title for title, cells in columns.items() if all(cell.strip().isdecimal() for cell in cells)]
    named = [title for title in columns if _NAME_TITLE.fullmatch(title)]
    if not named:
        return []
    names = min(named, key=lambda title: (title in numeric, "name" not in title))
    index = next((t for t in numeric if t != names and (_INDEX_TITLE.fullmatch(t) or t in named)), None)
    if index is None:
        return columns[names]
    found = dict(zip(map(int, columns[index]), columns[names], strict=True))
    if 0 not in found or len(found) < len(rows):
        raise InputError(
            f"{path}: the column '{index}' must number each class once, from 0, as the model's outputs do."
        )
    return found
