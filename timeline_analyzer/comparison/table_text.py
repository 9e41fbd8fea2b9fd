"""Finds a table in a text: CSV as spreadsheets save it, Markdown, or columns as people post them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .headings import Column, Role, column_of

Row = tuple[int, list[str]]  # a line's number, and its cells

LAYOUT = "it needs the columns hosts, ranks, and either throughput or seconds (with samples, unless the work is equal)"
_BY_SPACES = "  "
# The header is looked for only so far, so that a log that is given by mistake is refused at once.
_HEADER_LINES, _HEADER_CHARACTERS = 200, 50_000


@dataclass(frozen=True)
class RawTable:
    delimiter: str
    columns: dict[int, Column]  # by their places
    rows: list[Row]


def find_table(text: str) -> RawTable:
    """The header is the first row that has the columns, under whichever delimiter gives one. Raises ValueError."""
    nearest: set[Role] = set()
    for delimiter, rows in _splittings(re.sub("[\u2502\u2503\u2551]", "|", text)):
        for index, (_, cells) in enumerate(_first_rows(rows)):
            columns = {place: column for place, cell in enumerate(cells) if (column := column_of(cell))}
            roles = {column.role for column in columns.values()}
            shares = {column.per for column in columns.values() if column.role == "ranks"}
            if "ranks" in roles and ("hosts" in roles or len(shares) == 2) and roles & {"throughput", "seconds"}:
                columns = _with_units(columns, rows[index + 1][1] if rows[index + 1 :] else [])
                return RawTable(delimiter, columns, _data_rows(rows[index + 1 :], cells, columns, delimiter))
            nearest = max(nearest, roles, key=len)
    found = f" (the nearest has only {' and '.join(sorted(nearest))})" if len(nearest) > 1 else ""
    raise ValueError(f"no header row was found in the first {_HEADER_LINES} lines{found}; {LAYOUT}")


def _first_rows(rows: list[Row]) -> Iterator[Row]:
    characters = 0
    for line, cells in rows[:_HEADER_LINES]:
        characters += sum(map(len, cells)) + len(cells)
        if characters > _HEADER_CHARACTERS:
            return
        yield line, cells


def _with_units(columns: dict[int, Column], below: list[str]) -> dict[int, Column]:
    """A row of words below the header may hold units, or the rest of each heading."""
    if any(re.search(r"\d", cell) for cell in below):
        return columns
    longer = {
        p: column_of(f"{c.heading} ({below[p]})") for p, c in columns.items() if below[p:] and below[p].strip("-:= ")
    }
    return columns | {
        place: column for place, column in longer.items() if column and column.role == columns[place].role
    }


def _splittings(text: str) -> Iterator[tuple[str, list[Row]]]:
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            yield delimiter, [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
    for gap in (r"\s{2,}", r"\s+"):
        yield _BY_SPACES, [(number, re.split(gap, line.strip())) for number, line in enumerate(text.splitlines(), 1)]


def _data_rows(rows: list[Row], header: list[str], columns: dict[int, Column], delimiter: str) -> list[Row]:
    """Without blank rows, comments, rules, rows of units and a total."""
    kept = []
    for line, cells in rows:
        is_summary = re.match(r"#|(grand )?total|sum\b|average|mean\b", next(filter(None, cells), ""), re.IGNORECASE)
        is_prose = len(cells) == 1 and delimiter == "|"
        if is_summary or is_prose or not any(re.search(r"\d", cells[place]) for place in columns if place < len(cells)):
            continue
        if any(cells[len(header) :]) and delimiter != _BY_SPACES:
            raise ValueError(f"line {line} has more cells than the header: put numbers that hold a comma in quotes")
        if len(cells) != len(header) and delimiter == _BY_SPACES:
            raise ValueError(f"line {line} does not split into the header's columns: put | between the cells")
        kept.append((line, cells + [""] * (len(header) - len(cells))))
    return kept
