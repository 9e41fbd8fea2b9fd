"""Finds a table in a text: CSV as spreadsheets save it, Markdown, or columns as people post them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .headings import Column, column_of, size_in
from .numbers import bare, is_a_duration, split_unit

Row = tuple[int, list[str]]  # a line's number, and its cells

LAYOUT = "it needs a column of ranks, GPUs or hosts, and one of throughput or seconds"
_BY_SPACES = "  "
# The header is looked for only so far, so that a log that is given by mistake is refused at once.
_HEADER_LINES, _HEADER_CHARACTERS = 200, 50_000
# What parts a size from its figure.
_IS = re.compile(
    r"[:=]\s|\s=|[-=]>|\u2192|\s[-\u2013\u2014]\s|,\s|\s(?:gives?|gets?|takes?|took|is)\s|(?<=[a-z)])[:=]",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"(?P<name>[^\d~\u2248]*)(?P<figure>[~\u2248]?\s?\d.*?)\s*(?:\((?!per|each).*|[,;]\s.*|\.)?")
_LONGEST_SENTENCE = 200


@dataclass(frozen=True)
class RawTable:
    delimiter: str
    columns: dict[int, Column]  # by their places
    rows: list[Row]


def find_table(text: str) -> RawTable:
    """The header is the first row that has the columns, under whichever delimiter gives one. Raises ValueError."""
    splittings = list(_splittings(re.sub("[\u2502\u2503\u2551]", "|", text)))
    headers = [
        (delimiter, rows, index, {place: column for place, cell in enumerate(cells) if (column := column_of(cell))})
        for delimiter, rows in splittings
        for index, (_, cells) in enumerate(_first_rows(rows))
    ]
    for sizes in ({"hosts", "ranks"}, {"ranks"}, {"hosts"}):
        for delimiter, rows, index, columns in headers:
            roles = {column.role for column in columns.values()}
            is_a_line_of_figures = len(sizes) == 1 or delimiter == _BY_SPACES
            is_a_line_of_figures &= bool(size_in(" ".join(rows[index][1])))
            if sizes <= roles and roles & {"throughput", "seconds"} and not is_a_line_of_figures:
                columns = _with_units(columns, rows[index + 1][1] if rows[index + 1 :] else [])
                return RawTable(delimiter, columns, _data_rows(rows[index + 1 :], rows[index][1], columns, delimiter))
    for delimiter, rows, index, _ in headers:
        if table := _with_sizes_as_columns(rows[index:], delimiter):
            return table
    if table := _of_sentences(text):
        return table
    for delimiter, rows, index, _ in headers:
        if _sizes_in(rows[index][1], delimiter):
            raise ValueError(f"line {rows[index][0]} gives sizes, but no row below it names a throughput or seconds")
    nearest = max(({column.role for column in columns.values()} for *_, columns in headers), key=len, default=set())
    found = f" (the nearest has only {' and '.join(sorted(nearest))})" if nearest else ""
    raise ValueError(f"no header row was found in the first {_HEADER_LINES} lines{found}; {LAYOUT}")


def _sizes_in(header: list[str], delimiter: str) -> dict[int, tuple[int, int]]:
    """By their places, in a header such as `| metric | 1 GPU | 2 GPUs |` or `GPUs, 1, 2`. Empty for any other row."""
    first = next((place for place, cell in enumerate(header) if re.match(r"\W*\d", cell)), 0)
    corner = column_of(header[first - 1]) if first else None
    noun = {"ranks": " ranks", "hosts": " hosts"}.get(corner.role if corner and not corner.per else "", "")
    sizes = {place: size for place in range(first, len(header)) if (size := size_in(header[place] + noun))}
    is_prose = delimiter == _BY_SPACES and len(sizes) < len(header) - first
    return {} if is_prose or len(sizes) == len(header) or len(set(sizes.values())) < 2 else sizes


def _with_sizes_as_columns(rows: list[Row], delimiter: str) -> RawTable | None:
    """Each row below the header becomes a column. The rows' names stand before the sizes, or else after them."""
    (line, header), below = rows[0], rows[1:_HEADER_LINES]
    if not (sizes := _sizes_in(header, delimiter)):
        return None
    first = min(sizes)
    filled = [row for row in below if len(row[1]) > max(sizes) and any(re.search(r"\d", row[1][p]) for p in sizes)]
    are_names_first = any(any(cells[:first]) for _, cells in [rows[0], *filled])
    names = slice(first) if are_names_first else slice(max(sizes) + 1, None)
    labels = [" ".join(cells[names]).strip() for _, cells in filled]
    columns = list(map(column_of, labels))
    if not any(column and column.role in ("throughput", "seconds") for column in columns):
        # The rows are models or set-ups. The corner, or else the cells' own units, say what was measured.
        named = [
            _measured(f"{label} {' '.join(header[names])}", cells[first])
            for label, (_, cells) in zip(labels, filled, strict=True)
        ]
        columns = [column or other for column, other in zip(columns, named, strict=True)]
    kept = [(column, cells) for column, (_, cells) in zip(columns, filled, strict=True) if column]
    if not any(column.role in ("throughput", "seconds") for column, _ in kept):
        return None
    sized = [(line, size, [cells[place] for _, cells in kept]) for place, size in sizes.items()]
    return _of_sizes([row for row in sized if any(map(_has_digit, row[2]))], [column for column, _ in kept], delimiter)


def _of_sentences(text: str) -> RawTable | None:
    """For lines such as `2 GPUs = 8816 img/sec`."""
    sized, columns = [], []
    for number, line in enumerate(text[:_HEADER_CHARACTERS].splitlines()[:_HEADER_LINES], 1):
        if found := _size_and_figure(line.replace("*", "").strip()[:_LONGEST_SENTENCE]):
            sized.append((number, found[0], [found[2]]))
            columns.append(found[1])
    if len({(column.role, column.per, column.is_of_steps) for column in columns}) > 1:
        raise ValueError(f"line {sized[0][0]} and those after it give different things: write every line in one unit")
    return _of_sizes(sized, columns[:1], _BY_SPACES) if sized else None


def _size_and_figure(line: str) -> tuple[tuple[int, int], Column, str] | None:
    for sign in _IS.finditer(line):
        size, after = size_in(line[: sign.start()]), _FIGURE.fullmatch(line[sign.end() :].lstrip(">= "))
        figure = re.sub(r"[()]", "", after["figure"]) if after else ""
        if size and after and not size_in(figure) and (column := _measured(after["name"], figure)):
            return size, column, figure
    return None


def _measured(name: str, cell: str) -> Column | None:
    """By the words before a figure, and by its own unit."""
    unit = split_unit(bare(cell))[1]
    column = column_of(f"{name} {unit}".strip())
    if column and column.role in ("throughput", "seconds"):
        return column
    return column_of(f"time {unit}") if is_a_duration(bare(cell).partition("/")[0]) else None


def _of_sizes(sized: list[tuple[int, tuple[int, int], list[str]]], columns: list[Column], delimiter: str) -> RawTable:
    """Hosts count only if each size gives them."""
    sizes = [Column("hosts", "hosts"), Column("ranks", "ranks")]
    given = [place for place in (0, 1) if all(size[place] for _, size, _ in sized)]
    if not given:
        raise ValueError("some sizes are given in hosts, and others in ranks: give the ranks of each")
    rows = [(line, [*(str(size[place]) for place in given), *cells]) for line, size, cells in sized]
    return RawTable(delimiter, dict(enumerate([*(sizes[place] for place in given), *columns])), rows)


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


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
