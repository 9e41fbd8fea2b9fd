"""The tables of nccl-tests, the OSU benchmarks, Intel MPI Benchmarks and perftest."""

from __future__ import annotations

import re
import statistics

from ....core.context import Throughput
from ...facts import Kind, LogFacts
from ...line import Line
from ...parser import Parser
from .samples import MOST_SAMPLES, NUMBER

_NCCL_TESTS_ROW = re.compile(r"\s*\d{1,15} +\d{1,15} +[a-z]\w* ")
_NCCL_TESTS_RANK = re.compile(r"Rank +(\d{1,7}) (?:Group +\d+ )?(?:Pid +\d+ )?on +([\w.-]+) device")
_NCCL_TESTS_SIGNS = ("busbw", "Avg bus bandwidth", "Out of bounds values")
# Another rank's line can cut into a row.
_FIGURE = re.compile(r"[\d.:e+-]+|N/A")
# A timestamp is one column, but two words.
_DATE = re.compile(r" \d{4}-\d\d-\d\d(?= \d\d:)")
# With no header, busbw is taken to be in its usual place, counted from the right.
_USUAL_COLUMN = -6

_OSU_TITLE = re.compile(r"# OSU (.*?) Test")
_OSU_ROW = re.compile(rf"\s*(\d{{1,12}}) +{NUMBER}(?: +[\d.]+)*\s*$")
_TABLE_LINES = 200

_TABLE_TITLE = re.compile(r"# Benchmarking (\S+)|(RDMA_\w+|Send|Atomic \w+) +(?:Bidirectional )?(?:BW|Latency) Test")
_PROCESSES = re.compile(r"# #processes = (\d{1,7})")
_COLUMN = re.compile(r"(?:BW |99\S* percentile)?\S+")
_ROW = re.compile(r"\s*\d{1,12}(?:\s+\d[\d.]{0,20}){2,12}\s*")
# In GB/s. perftest's MB are 2^20 bytes, whatever its heading says.
_RATE_COLUMNS = {
    "BW average[Gb/sec]": 1 / 8,
    "BW average[MB/sec]": 2**20 / 1e9,
    "BW average[MiB/sec]": 2**20 / 1e9,
    "Mbytes/sec": 1e-3,
}
# A collective lasts until its slowest rank has ended. perftest's longest time is only a stray one.
_TIME_COLUMNS = ("t_typical[usec]", "t_max[usec]", "t[usec]", "t_avg[usec]")


def _at_the_largest_sizes(by_size: dict[int, float]) -> float:
    """Small messages measure latency."""
    largest = max(by_size)
    return statistics.median(rate for size, rate in by_size.items() if 4 * size >= largest)


class NcclTestsParser(Parser):
    WORDS = (
        *_NCCL_TESTS_SIGNS,
        " Pid ",
        "#   Rank ",
        "  float",
        "  half",
        "  double",
        "  int",
        "  uint",
        "  bfloat",
        "  f8e",
    )

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._is_nccl_tests = False
        self._column = _USUAL_COLUMN
        self._bus_by_size: dict[int, float] = {}

    def read(self, line: Line) -> None:
        text = line.text
        if _NCCL_TESTS_ROW.match(text):
            self._read_row(_DATE.sub("", text).split())
        elif match := _NCCL_TESTS_RANK.search(text):
            self._note_rank(line, match[1], match[2])
        elif any(sign in text for sign in _NCCL_TESTS_SIGNS):
            self._is_nccl_tests = True
            # Counted from the right, since some collectives leave a leading column blank.
            if "busbw" in (header := text.split()):
                self._column = header.index("busbw") - len(header)

    def _note_rank(self, line: Line, rank: str, host: str) -> None:
        note = self.facts.note
        note(Kind.HOST, line, host)
        note(Kind.PLACEMENT, line, host, rank)
        note(Kind.WORLD, line, value=str(int(rank) + 1))
        note(Kind.NCCL_SEEN, line, value="VERSION")
        if rank == "0":
            note(Kind.RANK_ZERO, line, host, line.stream)

    def _read_row(self, cells: list[str]) -> None:
        has_room = len(self._bus_by_size) < MOST_SAMPLES
        is_whole = len(cells) >= 3 - self._column and all(map(_FIGURE.fullmatch, cells[self._column :]))
        if has_room and is_whole and re.fullmatch(NUMBER, cells[self._column]):
            self._bus_by_size[int(cells[0])] = float(cells[self._column])

    def finish(self) -> None:
        if self._is_nccl_tests and self._bus_by_size and not self.facts.throughput:
            source = "nccl-tests, bus bandwidth at the largest sizes"
            self.facts.throughput = Throughput(
                value=_at_the_largest_sizes(self._bus_by_size), unit="GB/s", source=source
            )


class OsuParser(Parser):
    """Of several tests in one log, the first bandwidth test counts, or else the first test."""

    WORDS = ("# OSU ",)

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._title = ""
        self._tables: dict[str, dict[int, float]] = {}

    def read(self, line: Line) -> None:
        if title := _OSU_TITLE.search(line.text):
            self._title, self.lines_wanted = title[1], _TABLE_LINES
        elif (row := _OSU_ROW.match(line.text)) and float(row[2]) and len(self._tables) < _TABLE_LINES:
            size, figure = int(row[1]), float(row[2])
            gb_s = size / figure / 1e3 if "Latency" in self._title else figure / 1e3  # from microseconds, or from MB/s
            if "Latency" in self._title or "Bandwidth" in self._title:
                self._tables.setdefault(self._title, {})[size] = gb_s
            self.lines_wanted = _TABLE_LINES

    def finish(self) -> None:
        if self._tables and not self.facts.throughput:
            title = min(self._tables, key=lambda title: "Bandwidth" not in title)
            source = f"OSU {title} Test, at the largest sizes"
            value = _at_the_largest_sizes(self._tables[title])
            self.facts.throughput = Throughput(value=value, unit="GB/s", source=source)


class SizeTableParser(Parser):
    """Intel MPI Benchmarks and perftest. The first table with a bandwidth counts, on its most processes."""

    WORDS = ("#bytes ", "# Benchmarking ", "# #processes", "BW Test", "Latency Test")

    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._title, self._processes, self._columns = "", 0, list[str]()
        self._tables: dict[tuple[bool, str, int], dict[int, float]] = {}

    def read(self, line: Line) -> None:
        text = line.text
        if title := _TABLE_TITLE.search(text):
            self._title, self._columns = title[1] or title[2], []
        elif processes := _PROCESSES.search(text):
            self._processes = int(processes[1])
        elif text.lstrip().startswith("#bytes "):
            self._columns, self.lines_wanted = _COLUMN.findall(text), _TABLE_LINES
        elif _ROW.fullmatch(text) and len(cells := text.split()) == len(self._columns):
            self._read_row(dict(zip(self._columns, cells, strict=True)))

    def _read_row(self, cells: dict[str, str]) -> None:
        figures = {name: float(cell) for name, cell in cells.items() if re.fullmatch(NUMBER, cell)}
        size, time_us = figures["#bytes"], next((figures[name] for name in _TIME_COLUMNS if name in figures), 0)
        rate = next((figures[name] * factor for name, factor in _RATE_COLUMNS.items() if name in figures), None)
        one_way = size / time_us / 1e3 if time_us else 0
        # Older versions of IMB count 2^20 bytes as a MB. Its rate is always a whole multiple of the size over the time.
        gb_s = one_way if rate is None else rate
        if rate and one_way and rate > one_way / 2:
            gb_s = round(rate / one_way) * one_way
        suite = "perftest" if "#iterations" in cells else "Intel MPI Benchmarks"
        key = (rate is None, f"{suite} {self._title}".strip(), self._processes)
        if gb_s and (key in self._tables or len(self._tables) < _TABLE_LINES):
            self._tables.setdefault(key, {})[int(size)] = gb_s
            self.lines_wanted = _TABLE_LINES if len(self._tables[key]) < _TABLE_LINES else 0

    def finish(self) -> None:
        if self._tables and not self.facts.throughput:
            first = min(self._tables, key=lambda key: key[0])
            key = max(key for key in self._tables if key[:2] == first[:2])
            value = _at_the_largest_sizes(self._tables[key])
            self.facts.throughput = Throughput(value=value, unit="GB/s", source=f"{key[1]}, at the largest sizes")
