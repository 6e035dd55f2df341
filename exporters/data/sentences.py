"""Reads samples of text from a file of lines, a table or JSON Lines. Planning uses it, so it imports no NumPy."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..records.errors import InputError
from .text import read_text

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".jsonl"})
TEXT_SUFFIXES = TABLE_SUFFIXES | {".txt"}
# The titles of columns, as the usual data sets have them. A pair is what a cross-encoder takes.
_PAIRS = (("text", "text_pair"), ("sentence1", "sentence2"), ("premise", "hypothesis"), ("query", "passage"))
_TEXT_TITLES = (*_PAIRS, ("text",), ("sentence",))
_LABEL_TITLES = ("label", "labels")
_DELIMITERS = "\t,;"
_TITLE_IT = (
    "In the first row, name the column of texts `text`. Name any column of second texts `text_pair`, and any column of "
    "labels `label`."
)


class Sentence(NamedTuple):
    line: int
    texts: tuple[str, ...]  # one text, or a pair
    label: Any = None  # as the file has it. None if the file has no column of labels


def read_sentences(path: Path) -> list[Sentence]:
    """Returns the file's samples in order. Blank lines do not count, and `#` is text like any other."""
    content, suffix = read_text(path), path.suffix.lower()
    lines = [(number, line.strip()) for number, line in enumerate(content.split("\n"), 1) if line.strip()]
    if not lines:
        return []
    if suffix == ".jsonl":
        return [found for number, line in lines for found in _from_fields(_json(line, number, path), number, path)]
    if suffix in TABLE_SUFFIXES or 2 * sum("\t" in line for _, line in lines) > len(lines):
        return list(_from_table(content, path))
    return [Sentence(number, (line,)) for number, line in lines]


def _json(line: str, number: int, path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise InputError(f'{path}, line {number}: not a JSON object. Write one on each line, as in {{"text": "..."}}.')
    return {_plain(key): value for key, value in fields.items()}


def _from_table(content: str, path: Path) -> Iterator[Sentence]:
    heading, delimiter, titles = _find_heading(content, path)
    # Spreadsheets quote a cell that holds a quotation mark. Most data sets with tabs never quote.
    cells = (cell for line in content.split("\n") for cell in line.split("\t"))
    is_quoted = delimiter != "\t" or all(re.fullmatch(r'"([^"]|"")*"? *', cell) for cell in cells if cell[:1] == '"')
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    body = io.StringIO(content.split("\n", heading)[heading] if content.count("\n") >= heading else "")
    rows, number = (
        csv.reader(body, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True),
        heading + 1,
    )
    try:
        for row in rows:
            if any(map(str.strip, row[len(titles) :])):
                raise csv.Error(f"it has {len(row)} cells, and the heading has {len(titles)}")
            if list(map(_plain, row)) != titles:  # files that were joined repeat their heading
                yield from _from_fields(dict.fromkeys(titles, "") | dict(zip(titles, row, strict=False)), number, path)
            number = heading + rows.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: {error}. Put a text that holds {delimiter!r} or a quotation mark in quotation "
            "marks, and double those inside it."
        ) from None


def _find_heading(content: str, path: Path) -> tuple[int, str, list[str]]:
    """Returns the heading's line number, its delimiter and its titles. A title or Excel's `sep=` may stand above it."""
    for number, line in enumerate(content.split("\n", 10)[:10], 1):
        for delimiter in _DELIMITERS:
            titles = [_plain(cell) for cell in line.split(delimiter)]
            if (columns := _text_columns(titles)) and (titles[1:] or delimiter == _only_delimiter(path)):
                if repeated := [title for title in (*columns, *_LABEL_TITLES) if titles.count(title) > 1]:
                    raise InputError(f"{path} has several columns titled `{repeated[0]}`. Keep one.")
                return number, delimiter, titles
    why = "is a table" if path.suffix.lower() in TABLE_SUFFIXES else "has tabs in most lines, so it is read as a table"
    raise InputError(f"{path} {why}, but has no heading that names its texts. {_TITLE_IT}")


def _only_delimiter(path: Path) -> str:
    """Returns the delimiter of a table whose heading has a single title, and so shows none."""
    return "," if path.suffix.lower() == ".csv" else "\t"


def _text_columns(titles: Iterable[str]) -> tuple[str, ...]:
    return next((columns for columns in _TEXT_TITLES if set(columns) <= set(titles)), ())


def _from_fields(fields: Mapping[str, Any], number: int, path: Path) -> Iterator[Sentence]:
    """Yields the row's sample, unless its text is empty."""
    texts = [fields[title] or "" for title in _text_columns(fields)]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{path}, line {number}: there is no text in it. {_TITLE_IT}")
    if any(map(str.strip, texts)):
        label = next(("" if fields[key] is None else fields[key] for key in _LABEL_TITLES if key in fields), None)
        yield Sentence(number, tuple(text.strip() for text in texts), label)


def _plain(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().strip('"').strip().lower())
