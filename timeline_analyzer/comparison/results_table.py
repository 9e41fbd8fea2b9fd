"""Reads a user's own scaling figures from CSV, as spreadsheets save it."""

from __future__ import annotations

import csv
import io
import re
import statistics
import unicodedata
from dataclasses import dataclass

from ..model import InputError
from ..streams import Source
from .numbers import decimal_mark, read_number, split_unit
from .scaling import Measurement

_COLUMNS = {
    "hosts": ("hosts", "host", "nodes", "node"),
    "ranks": ("ranks", "rank", "gpus", "gpu"),
    "throughput": ("throughput",),
    "seconds": ("seconds",),
    "samples": ("samples",),
}
_COUNTING_WORDS = {"number", "of", "num", "no", "n", "count", "total"}
_SECONDS_IN = {"": 1, "s": 1, "sec": 1, "seconds": 1, "ms": 1e-3, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
_LAYOUT = "it needs the columns hosts, ranks, and either throughput or seconds (with samples, unless the work is equal)"

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class ResultsTable:
    measurements: list[Measurement]
    unit: str
    equal_work_assumed: bool


def read_results_table(path: str) -> ResultsTable:
    source = Source(path)
    try:
        delimiter, columns, rows = _find_table(_text(source))
        return _table(delimiter, columns, rows)
    except ValueError as error:
        raise InputError(f"{source.name}: {error}") from error


def _text(source: Source) -> str:
    if (content := source.whole()) is None:
        raise ValueError(f"too large for a table of results; {_LAYOUT}")
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    return unicodedata.normalize("NFKC", text).replace("\0", "")


def _column_of(heading: str) -> str | None:
    bare = re.sub(r"\(.*|\[.*", "", heading.lower())
    words = [word for word in re.findall(r"[a-z]+", bare) if word not in _COUNTING_WORDS]
    return next((name for name, spellings in _COLUMNS.items() if len(words) == 1 and words[0] in spellings), None)


def _find_table(text: str) -> tuple[str, dict[str, int], list[_Row]]:
    """The header is the first row that has the columns, under whichever delimiter gives one."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error:
            continue
        for index, (line, cells) in enumerate(rows):
            names = list(map(_column_of, cells))
            if {"hosts", "ranks"} <= set(names) and {"throughput", "seconds"} & set(names):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise ValueError(f"line {line} has two columns for {twice[0]}: remove one")
                body = _data_rows(rows[index + 1 :], names)
                return delimiter, {name: names.index(name) for name in names if name}, body
    raise ValueError(f"no header row was found; {_LAYOUT}")


def _data_rows(rows: list[_Row], names: list[str | None]) -> list[_Row]:
    """Without blank rows, comments, rules, rows of units and a total."""
    kept = []
    for line, cells in rows:
        if any(cells[len(names) :]) and not cells[0].startswith("#"):
            raise ValueError(f"line {line} has more cells than the header: put numbers that hold a comma in quotes")
        cells = cells + [""] * (len(names) - len(cells))
        has_figure = any(re.search(r"\d", cell) for cell, name in zip(cells, names, strict=False) if name)
        is_summary = re.match(r"#|(grand )?total|sum\b|average|mean\b", next(filter(None, cells), ""), re.IGNORECASE)
        if has_figure and not is_summary:
            kept.append((line, cells))
    return kept


def _table(delimiter: str, columns: dict[str, int], rows: list[_Row]) -> ResultsTable:
    if "throughput" in columns:
        columns = {name: columns[name] for name in ("hosts", "ranks", "throughput")}
    elif "samples" in columns and not any(cells[columns["samples"]] for _, cells in rows):
        del columns["samples"]
    mark = decimal_mark([split_unit(cells[index])[0] for _, cells in rows for index in columns.values()])
    units: dict[str, str] = {}

    def figure(line: int, cells: list[str], name: str) -> float:
        text = cells[columns[name]]
        digits, unit = split_unit(text)
        try:
            value = read_number(digits, mark, whole=name in ("hosts", "ranks", "samples"), plain=delimiter == ",")
        except ValueError as error:
            raise ValueError(f"line {line}: {name} is {text!r}, which {error}") from error
        if name == "seconds":
            if unit.lower() not in _SECONDS_IN:
                raise ValueError(f"line {line}: seconds is {text!r}: write seconds, or a number with min or h")
            return value * _SECONDS_IN[unit.lower()]
        if re.match(r"[kKM]\b", unit) or (unit and name == "throughput" and units.setdefault(name, unit) != unit):
            raise ValueError(f"line {line}: {name} is {text!r}: write every row in full and in one unit")
        return value

    repeats: dict[tuple[int, int], list[tuple[float, float | None]]] = {}
    for line, cells in rows:
        values = {name: figure(line, cells, name) for name in columns}
        hosts, ranks, seconds = values["hosts"], values["ranks"], values.get("seconds")
        if hosts % 1 or ranks % 1 or ranks < hosts:
            raise ValueError(
                f"line {line}: hosts and ranks must be whole numbers, and ranks those of all hosts together"
            )
        rate = values.get("samples", 1.0) / seconds if seconds else values["throughput"]
        repeats.setdefault((int(hosts), int(ranks)), []).append((rate, seconds))
    if len(repeats) < 2:
        raise ValueError("scaling needs rows for at least two different sizes")
    measurements = [
        Measurement(
            hosts=hosts, ranks=ranks, throughput=statistics.median(rate for rate, _ in runs), seconds=runs[0][1]
        )
        for (hosts, ranks), runs in repeats.items()
    ]
    equal_work = "seconds" in columns and "samples" not in columns
    unit = "runs/s" if equal_work else "samples/s" if "samples" in columns else units.get("throughput", "")
    return ResultsTable(measurements, unit, equal_work)
