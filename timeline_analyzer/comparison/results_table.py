"""Reads a user's own scaling figures, and converts them to those of the whole job."""

from __future__ import annotations

import re
import statistics
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..core.errors import InputError
from ..streams import Source
from .batches import Batches, read_batches
from .headings import Column, Role, counts_steps, share_in, unknown_divisor, without_share
from .numbers import bare, decimal_mark, read_number, seconds_in, split_unit
from .scaling import Measurement
from .table_text import RawTable, Row, find_table
from .work import OF_A_BATCH, OF_STEPS, OF_TIMES, WorkQuestion

# The unit of a table that has only times.
RUNS_A_SECOND = "runs/s"
_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6}
_PRODUCT = re.compile(r"([1-9]\d{0,6}) ?[x\u00d7*] ?([1-9]\d{0,6})")
# A colon, or any letter but the E of an exponent.
_TIME_UNIT_SIGN = re.compile(r"[:A-DF-Za-df-z]")


@dataclass(frozen=True)
class ResultsTable:
    measurements: list[Measurement]
    unit: str
    question: WorkQuestion | None  # what the table leaves open
    conversions: list[str]  # sentences on how its columns were read


def read_results_table(path: str) -> ResultsTable:
    source = Source(path)
    try:
        return _Reader(find_table(unicodedata.normalize("NFKC", source.text()).replace("\0", ""))).table()
    except ValueError as error:
        raise InputError(f"{source.name}: {error}") from error


class _Reader:
    """Its methods raise ValueError."""

    def __init__(self, raw: RawTable) -> None:
        self._raw = replace(raw, rows=[(line, list(map(bare, cells))) for line, cells in raw.rows])
        wholes = {column.role for column in raw.columns.values() if not column.is_a_part}
        self._rate = self._place("throughput") if "throughput" in wholes or "seconds" not in wholes else None
        self._time = self._place("seconds") if self._rate is None else None
        self._samples = self._place("samples") if self._rate is None else None
        if self._samples is not None and not any(self._cells(self._samples)):
            self._samples = None
        self._ranks, self._hosts = self._place("ranks"), self._place("hosts")
        self._each_host = next((p for p, c in raw.columns.items() if c.role == "ranks" and c.per), None)
        self._batch, self._passes = self._place("batch"), self._place("passes")
        if self._batch is not None and not all(re.match(r"\d", cell) for cell in self._cells(self._batch)):
            self._batch = None
        used = {self._batch, self._rate, self._time, self._samples, self._ranks, self._hosts}
        self._mark = decimal_mark(
            split_unit(cell)[0] for place in used if place is not None for cell in self._cells(place)
        )

    def table(self) -> ResultsTable:
        measured = self._column(self._rate if self._rate is not None else self._time)
        self._require_known_words(measured)
        rows = [(row, *self._size(row)) for row in self._raw.rows]
        batches = self._batches(rows)
        is_of_steps = measured.is_of_steps and self._samples is None
        repeats: dict[tuple[int, int], list[tuple[float, float | None]]] = {}
        for row, hosts, ranks in rows:
            rate, seconds = self._rate_and_time(row, hosts, ranks, measured)
            if is_of_steps and batches:
                rate *= batches.of_the_job[hosts, ranks] / ranks
            repeats.setdefault((hosts, ranks), []).append((rate, seconds))
        if len(repeats) < 2:
            raise ValueError("scaling needs rows for at least two different sizes")
        has_times = self._time is not None and bool(measured.unit or self._has_units(self._time))
        measurements = [
            Measurement(
                hosts=hosts,
                ranks=ranks,
                throughput=statistics.median(rate for rate, _ in runs),
                seconds=statistics.median(seconds or 0 for _, seconds in runs) if has_times else None,
            )
            for (hosts, ranks), runs in repeats.items()
        ]
        unit, question = self._unit_and_question(measured, is_of_steps, batches)
        remarks = [*self._conversions(measured), *(batches.remarks() if batches else ())]
        return ResultsTable(measurements, unit, question, remarks)

    def _unit_and_question(
        self, measured: Column, is_of_steps: bool, batches: Batches | None
    ) -> tuple[str, WorkQuestion | None]:
        unit = without_share(measured.unit) if self._rate is not None else "steps/s" if is_of_steps else "samples/s"
        if is_of_steps and batches:
            return re.sub(r"^[^/ ]+", "samples", unit), None if batches.is_certain else OF_A_BATCH
        if is_of_steps:
            return unit, OF_STEPS
        return (RUNS_A_SECOND, OF_TIMES) if self._rate is None and self._samples is None else (unit, None)

    def _conversions(self, measured: Column) -> Iterator[str]:
        if self._ranks is None:
            yield "The table gives only hosts, so each host counts as one rank."
        used = [self._raw.columns[place] for place in (self._ranks, self._samples) if place is not None]
        for column in (*used, measured):
            if column.per and column.role == "seconds":
                yield f"The column {column.heading!r} adds up all {column.per}s, so it was divided by their number."
            elif column.per and not column.is_of_steps:
                yield (
                    f"The column {column.heading!r} counts one {column.per}, so it was multiplied by the number of "
                    f"{column.per}s."
                )

    def _require_known_words(self, measured: Column) -> None:
        sizes = self._raw.columns[self._ranks].heading if self._ranks is not None else ""
        if word := unknown_divisor(f"{measured.heading} {measured.unit}", sizes):
            raise ValueError(
                f"{measured.heading!r} is given for each {word}, and the table does not say how many those are: "
                "give the figure of the whole job, of a rank or of a host"
            )
        used = [self._raw.columns[place] for place in (self._ranks, self._samples, self._batch) if place is not None]
        needs_hosts = next((column for column in (*used, measured) if column.per == "host"), None)
        if needs_hosts and self._hosts is None and self._each_host in (None, self._ranks):
            raise ValueError(f"{needs_hosts.heading!r} counts one host, so the table needs a column of hosts")

    def _batches(self, rows: list[tuple[Row, int, int]]) -> Batches | None:
        if self._batch is None:
            return None
        column, by_size = self._raw.columns[self._batch], dict[tuple[int, int], float]()
        for row, hosts, ranks in rows:
            batch = self._number(row, self._batch)
            if self._passes is not None and not column.is_of_the_job:
                batch *= self._number(row, self._passes)
            if by_size.setdefault((hosts, ranks), batch) != batch:
                raise ValueError(f"line {row[0]} repeats a size with another batch: keep one batch for each size")
        return read_batches(by_size, column)

    def _place(self, role: Role) -> int | None:
        """Of several columns, the one for the whole job. A column of words, such as a GPU's model, does not count."""
        places = [place for place, column in self._raw.columns.items() if column.role == role]
        places = [p for p in places if any(re.match(r"[+\d.]", cell) for cell in self._cells(p))] or places
        best = min((self._doubts(self._raw.columns[place]) for place in places), default=None)
        places = [place for place in places if self._doubts(self._raw.columns[place]) == best]
        if len({tuple(self._cells(place)) for place in places}) > 1:
            first, second = (self._raw.columns[place].heading for place in places[:2])
            raise ValueError(f"there are two columns for {role}, {first!r} and {second!r}: remove one")
        return places[0] if places else None

    @staticmethod
    def _doubts(column: Column) -> tuple[bool, bool, bool, bool]:
        """A column that has our own name wins over one whose name we only recognise."""
        is_ours = re.fullmatch(rf"(?:{column.role}|nodes|gpus)\s*(?:[(\[].*)?", column.heading, re.IGNORECASE)
        return column.is_a_part, column.is_of_steps, column.per is not None, not (is_ours or column.is_of_the_job)

    def _cells(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self._raw.rows]

    def _has_units(self, place: int) -> bool:
        return any(_TIME_UNIT_SIGN.search(cell) for cell in self._cells(place))

    def _column(self, place: int | None) -> Column:
        """With what its cells' units add to its heading."""
        assert place is not None
        column, units = self._raw.columns[place], [_split_prefix(split_unit(cell)[1])[1] for cell in self._cells(place)]
        named = list(dict.fromkeys(filter(None, units)))
        if column.role == "seconds":
            return replace(column, is_of_steps=column.is_of_steps or any(map(counts_steps, named)))
        if len(named) > 1:
            raise ValueError(f"{column.heading!r} is in {named[0]} and in {named[1]}: write every row in one unit")
        unit = named[0] if named else column.unit
        return replace(column, unit=unit, per=column.per or share_in(unit), is_of_steps=counts_steps(unit))

    def _number(self, row: Row, place: int) -> float:
        (line, cells), column = row, self._raw.columns[place]
        digits, unit = split_unit(cells[place])
        is_count = column.role in ("hosts", "ranks", "samples", "batch", "passes")
        try:
            if column.role == "seconds":
                return self._seconds(cells[place], place) * column.factor
            if is_count and (product := _PRODUCT.fullmatch(cells[place])):
                return int(product[1]) * int(product[2])
            factor = _split_prefix(unit)[0]
            factor = column.factor if factor == 1 else factor  # a cell may repeat its heading's "k"
            return factor * self._read(digits, is_count and factor == 1)
        except ValueError as error:
            raise ValueError(f"line {line}: {column.heading} is {cells[place]!r}, which {error}") from error

    def _read(self, digits: str, is_count: bool = False) -> float:
        """A table that is typed, and not saved by a spreadsheet, is in English unless its other numbers say not."""
        is_typed = self._raw.delimiter not in ",;\t"
        mark = self._mark or ("." if is_typed and not is_count else None)
        return read_number(digits, mark, whole=is_count, plain=self._raw.delimiter == ",")

    def _seconds(self, cell: str, place: int) -> float:
        digits, unit = split_unit(cell)
        if not unit and _TIME_UNIT_SIGN.search(cell):
            return seconds_in(cell)
        unit = re.sub(r"\s*(?:/|per ).*", "", unit) or self._raw.columns[place].unit
        if not unit and self._has_units(place):
            raise ValueError("has no unit, although other rows have one")
        return self._read(digits) * seconds_in(f"1 {unit or 's'}")

    def _size(self, row: Row) -> tuple[int, int]:
        """The hosts are 0 where the table does not give them."""
        hosts = self._number(row, self._hosts) if self._hosts is not None else 0
        ranks = self._number(row, self._ranks) if self._ranks is not None else hosts
        if self._hosts is None and self._each_host is not None:
            hosts = max(ranks / self._number(row, self._each_host), 1)
        if self._ranks is not None and self._raw.columns[self._ranks].per:
            ranks *= hosts
        if hosts % 1 or ranks % 1 or ranks < hosts:
            raise ValueError(
                f"line {row[0]}: hosts and ranks must be whole numbers, and ranks those of all hosts together. "
                "If the column counts one host's, name it `ranks per host`"
            )
        return int(hosts), int(ranks)

    def _rate_and_time(self, row: Row, hosts: int, ranks: int, measured: Column) -> tuple[float, float | None]:
        """All ranks make each step together, so a rate of steps is that of one rank."""
        factors = {"rank": ranks, "host": hosts, None: 1}
        if self._rate is not None:
            return self._number(row, self._rate) * factors["rank" if measured.is_of_steps else measured.per], None
        assert self._time is not None
        seconds = self._number(row, self._time) / factors[measured.per]
        if self._samples is None:
            return (ranks if measured.is_of_steps else 1) / seconds, seconds
        return self._number(row, self._samples) * factors[self._raw.columns[self._samples].per] / seconds, seconds


def _split_prefix(unit: str) -> tuple[float, str]:
    """The `k` of `4.8k tok/s`."""
    return (_PREFIXES[unit[0]], unit[1:].strip()) if re.match(r"[kKM]\b", unit) else (1, unit)
