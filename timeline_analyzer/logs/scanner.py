"""Shows each parser the lines that hold one of its words. No other line is decoded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ..streams import text_of
from .line import Line
from .parser import Parser
from .prefixes import Splitter
from .search import Found, Words, owners_of, rows_of, search

# Where a row starts and ends in its block, and the parsers that get to read it.
_Row = tuple[int, int, list[Parser]]


class Scanner:
    """Reads one file."""

    def __init__(self, file: str, parsers: Sequence[Parser], blocks: int | None = None) -> None:
        self._parsers, self._blocks = parsers, blocks
        self._splitter = Splitter(file)
        self._number = 1
        self._following = [parser for parser in parsers if parser.lines_wanted]
        self.used_words = Counter[Words]()

    def read(self, block: bytes, found: Found | None = None) -> None:
        """`found` counts only if its words are still those of the parsers."""
        for parser in self._parsers:
            parser.begin_block(self._blocks)
        self.used_words[self._words] += 1
        if self._splitter.may_rejoin(block):
            self._read_lines(list(self._splitter.lines_of_block(block, self._number)))
            self._number += block.count(b"\n")
        else:
            found = found if found and found.words == self._words else search(self._words, block)
            self._read_rows(rows_of(block), found)
            self._number += len(found.line_ends)

    def _read_rows(self, rows: bytes, found: Found) -> None:
        with_words = self._rows_with_words(rows, found)
        starts = [start for start, _, _ in with_words]
        lines_before = dict(zip(starts, found.lines_before(starts), strict=True))
        for start, end, parsers in self._with_wanted_rows(rows, with_words):
            row = rows[start:end]
            if len(parsers) == 1 and parsers[0].can_skip(row):
                continue
            number = self._number + (lines_before.get(start) or found.lines_before([start])[0])
            for line in self._splitter.lines_of_row(text_of(row), number):
                self._show(line, parsers)

    @property
    def _words(self) -> Words:
        return tuple(parser.words for parser in self._parsers)

    def finish(self) -> None:
        self._read_lines(list(self._splitter.finish()))
        for parser in self._parsers:
            parser.end_file()

    def _read_lines(self, lines: list[Line]) -> None:
        """For lines that had to be rebuilt before their words could be found."""
        rows = b"".join(line.text.encode() + b"\n" for line in lines)
        index = counted_to = 0
        for start, _, parsers in self._with_wanted_rows(rows, self._rows_with_words(rows, search(self._words, rows))):
            index += rows.count(b"\n", counted_to, start)
            counted_to = start
            self._show(lines[index], parsers)

    def _with_wanted_rows(self, rows: bytes, with_words: list[_Row]) -> Iterator[_Row]:
        """The rows that hold a word, and those that a parser has asked for."""
        position = 0
        for start, end, parsers in [*with_words, (len(rows), len(rows), [])]:
            while self._following and position < start:
                row_end = rows.index(b"\n", position)
                yield position, row_end, self._following
                position = row_end + 1
            if parsers:
                if self._following:
                    parsers += [parser for parser in self._following if parser not in parsers]
                yield start, end, parsers
            position = end + 1

    def _rows_with_words(self, rows: bytes, found: Found) -> list[_Row]:
        owners, offset = owners_of(found.words), found.offset
        chosen: list[_Row] = []
        parsers: list[Parser] = []
        end = -1
        for word, start, _ in found.matches:
            parser, at = self._parsers[owners[word]], start - offset
            if at > end:
                end, parsers = rows.index(b"\n", at), [parser]
                chosen.append((rows.rfind(b"\n", 0, at) + 1, end, parsers))
            elif parser not in parsers:
                parsers.append(parser)
        return chosen

    def _show(self, line: Line, parsers: list[Parser]) -> None:
        self._following = []
        for parser in parsers:
            if parser.lines_wanted:
                parser.lines_wanted -= 1
            parser.read(line)
            if parser.lines_wanted:
                self._following.append(parser)
