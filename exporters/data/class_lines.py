"""Reads a class list that is written in lines: bare names, numbered names, or a table as a spreadsheet saves it."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from ..records.errors import InputError

_COMMENT = re.compile(r"(#+|//)\s+\S.*|##+|#[-=]{2,}")  # "#" and "#1" are names, as in a set of characters
_NUMBER = re.compile(r"(?!#)[\W_]*\d[\W\d_]*")  # however a cell is formatted. #008000 is a colour
_NUMBERED = (
    re.compile(r"(?P<number>[0-9]+)(?:\s*[:,;=]\s*|[.)]?\s+)(?P<name>\S.*)"),
    re.compile(r"(?P<name>.*[^\s:=])(?:\s*[:=]\s*|\s+)(?P<number>[0-9]+)"),
)
_INDEX_TITLE = re.compile(r"(class|label|category)?(id|idx|index|no|nr|num|number)?|#")
_NAME_TITLE = re.compile(r"((class|label|category|display|object|sign)?names?|class(es)?|labels?|category|categories)")
_ALSO_A_CLASS = ("name", "class", "label", "category")
_PLAIN_FORM = "Save it as a table of two columns, `id` from 0 and `name`, or as a YAML list."


def read_class_lines(text: str, path: Path) -> list[str] | dict[int, str]:
    """Returns the names in order, or by index where the file gives one. What could be read two ways is refused."""
    lines, marks = [line for line in text.split("\n") if line.strip()], "\t;,|"
    is_sheet = path.suffix.lower() in (".csv", ".tsv")
    if lines and (declared := re.fullmatch(r'"?sep=(.)\W*', lines[0])):  # Excel's hint
        lines, marks, is_sheet = lines[1:], declared[1], True
    if any(_COMMENT.fullmatch(line.strip()) for line in lines[:2]):  # a block of comments may have empty lines
        while lines and (lines[0].strip() == "#" or _COMMENT.fullmatch(lines[0].strip())):
            del lines[0]
    lines = [line for line in lines if not _COMMENT.fullmatch(line.strip())]
    splits: list[list[list[str]]] = []
    for mark in marks:
        try:
            splits.append(list(csv.reader([f"{line}\n" for line in lines], delimiter=mark, skipinitialspace=True)))
        except csv.Error:  # a long vocabulary may hold a lone quote
            splits.append([])
    cells = max(splits, key=lambda rows: sum(len(row) > 1 for row in rows))
    rows = [row for row in ([" ".join(cell.split()) for cell in row] for row in cells) if any(row)]
    wide = [row for row in rows if sum(map(bool, row)) > 1]
    # In a .txt file, a comma may be part of a name, as in "tench, Tinca tinca".
    is_table = 2 * len(wide) >= len(rows) > 1 and (_name_titles(wide[0]) or any(map(_NUMBER.fullmatch, wide[-1])))
    if wide and (is_sheet or is_table):
        return _read_table(rows, rows.index(wide[0]), path)
    return _read_lines([max(row) for row in rows] if is_sheet else [line.strip() for line in lines], path, is_sheet)


def _read_lines(lines: list[str], path: Path, is_sheet: bool) -> list[str] | dict[int, str]:
    for form in _NUMBERED:
        matches = [form.fullmatch(line) for line in lines]
        found = [(match["number"], match["name"]) for match in matches if match]
        # Names may hold a number too, as "20 km/h" and "stage 1" do. A numbering starts low, and tells names apart.
        if 2 * len(found) <= len(lines) or (lowest := min(int(number[:20]) for number, _ in found)) > 1:
            continue
        (_, repeats), *others = Counter(name for _, name in found).most_common()
        if repeats > 1 and 4 * repeats > len(found):
            if lowest or not others:
                continue
            raise InputError(
                f"{path}: the numbers in this class list could be class indices or parts of the names. {_PLAIN_FORM}"
            )
        if not all(matches[-len(found) :]):  # only a title may stand above
            raise InputError(f"{path} numbers some of its lines and not others. {_PLAIN_FORM}")
        return _by_index(*zip(*found, strict=True), path=path)
    first = lines[0] if len(lines) > 1 else ""
    if _name_titles([first]) and (is_sheet or first.endswith(":") or _plain(first) not in _ALSO_A_CLASS):
        first, lines = "", lines[1:]
    is_comment = re.match(r"#[^\W\d]", first) and not any(line.startswith("#") for line in lines[1:])
    if is_comment or _plain(first) in ("id", "index") or _name_titles(lines[:3] if is_sheet else [first]):
        raise InputError(f"{path}: one of its first lines could be a title or the first class. {_PLAIN_FORM}")
    return lines


def _read_table(rows: list[list[str]], start: int, path: Path) -> list[str] | dict[int, str]:
    """Rows above `start` have one cell, as a heading has."""
    has_titles = not any(map(_NUMBER.fullmatch, rows[start]))
    if has_titles:
        titles, body = rows[start], rows[start + 1 :]
    else:  # pandas leaves the title of its index empty
        titles, body = rows[start - 1] if start and not rows[start - 1][0] else [], rows[start:]
    columns = [(title, cells) for title, *cells in zip_longest(titles, *body, fillvalue="") if title or any(cells)]
    numeric = [column for column in columns if _is_numeric(column[1])]
    named = [column for column in columns if _name_titles([column[0]])] or [c for c in columns if c not in numeric]
    # Under a title that we do not know, as in another language, they are the one column of text, and all differ.
    is_sole = len(named) == 1 and numeric and (not has_titles or len(set(named[0][1])) == len(body))
    if not (named and _name_titles(titles)) and not is_sole:
        raise InputError(f"{path} has several columns, and none has the title `name`. {_PLAIN_FORM}")
    names = min(named, key=lambda column: (column in numeric, "name" not in column[0].lower()))
    if any(not title for title, _ in columns[columns.index(names) + 1 :]) and has_titles:
        raise InputError(f"{path} has rows with more cells than titles. Put names that hold a separator in quotes.")
    numeric = [column for column in numeric if column is not names]
    if any(title and _INDEX_TITLE.fullmatch(_plain(title)) for title, _ in numeric):
        # Beside an index, only a column that could number the classes is its rival. A count or a colour could not.
        numeric = [(t, cells) for t, cells in numeric if _INDEX_TITLE.fullmatch(_plain(t)) or _counts_up(cells)]
    numberings = [_by_index(cells, names[1], path=path, title=title) for title, cells in numeric]
    if any(numbering != numberings[0] for numbering in numberings):
        raise InputError(
            f"{path} has several columns of numbers, and any of them could be the class index. {_PLAIN_FORM}"
        )
    if not numberings and _name_titles(names[1][:2]):
        raise InputError(f"{path}: one of its first rows could be a title or the first class. {_PLAIN_FORM}")
    return numberings[0] if numberings else names[1]


def _by_index(numbers: Sequence[str], names: Sequence[str], *, path: Path, title: str = "") -> dict[int, str]:
    """Under a title such as `count`, numbers are accepted only where they say the same as the order of the rows."""
    indices = [int(match[1]) for number in numbers if (match := re.fullmatch(r"([0-9]{1,20})(?:[.,]0+)?", number))]
    is_index = _INDEX_TITLE.fullmatch(_plain(title)) or indices == list(range(len(names)))
    if not is_index or 0 not in indices or len(set(indices)) < len(names):
        what = f"the column '{title}'" if title else "a column of numbers"
        raise InputError(f"{path}: {what} must number each class once, from 0, as the model does. {_PLAIN_FORM}")
    return dict(zip(indices, names, strict=True))


def _is_numeric(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= sum(map(bool, cells)) > 0


def _counts_up(cells: Sequence[str]) -> bool:
    values = {re.sub(r"^0+(?=\d)|[.,]0+$", "", cell) for cell in cells}
    return "1" in values and bool(values & {"0", "2"})


def _name_titles(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if _NAME_TITLE.fullmatch(_plain(cell))]


def _plain(title: str) -> str:
    return re.sub(r"[\s_\-:.\"\[\]]", "", title.lower())
