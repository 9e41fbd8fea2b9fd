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
        words = self._words
        self.used_words[words] += 1
        if self._splitter.may_rejoin(block):
            self._read_lines(list(self._splitter.lines_of_block(block, self._number)))
            self._number += block.count(b"\n")
            return
        found = found if found and found.words == words else search(words, block)
        for start, end, parsers, lines_before in self._rows(rows_of(block), found):
            row = block[start:end]
            if len(parsers) == 1 and parsers[0].can_skip(row):
                continue
            for line in self._splitter.lines_of_row(text_of(row), self._number + lines_before):
                self._show(line, parsers)
        self._number += len(found.line_ends)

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
        for _, _, parsers, index in self._rows(rows, search(self._words, rows)):
            self._show(lines[index], parsers)

    def _rows(self, rows: bytes, found: Found) -> Iterator[tuple[int, int, list[Parser], int]]:
        """The rows that hold a word, and those that a parser has asked for. Each has the count of lines before it."""
        with_words = [*self._rows_with_words(rows, found), (len(rows), len(rows), [])]
        counts = found.lines_before([start for start, _, _ in with_words])
        position = 0
        for (start, end, parsers), lines_before in zip(with_words, counts, strict=True):
            while self._following and position < start:
                row_end = rows.index(b"\n", position)
                yield position, row_end, self._following, found.lines_before([position])[0]
                position = row_end + 1
            if parsers:
                if self._following:
                    parsers += [parser for parser in self._following if parser not in parsers]
                yield start, end, parsers, lines_before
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
