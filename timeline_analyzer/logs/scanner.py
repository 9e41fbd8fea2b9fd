"""Finds the parsers' words in a log's bytes, so that only the lines that hold one are decoded and parsed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from ..streams import text_of
from .line import Line
from .parser import Parser
from .prefixes import Splitter

# Where a row starts and ends in its block, and the parsers that get to read it.
_Row = tuple[int, int, list[Parser]]


@lru_cache(maxsize=16)
def _searcher(words_of_parsers: tuple[tuple[str, ...], ...]) -> tuple[BytesAhoCorasick, list[int]]:
    """A search for all words at once, and for each word the place of its parser."""
    words = [word.encode() for words in words_of_parsers for word in words]
    owners = [place for place, words in enumerate(words_of_parsers) for _ in words]
    return BytesAhoCorasick(words, implementation=Implementation.DFA), owners


class Scanner:
    """Reads one file."""

    def __init__(self, file: str, parsers: Sequence[Parser], blocks: int | None = None) -> None:
        self._parsers, self._blocks = parsers, blocks
        self._splitter = Splitter(file)
        self._number = 1
        self._following = [parser for parser in parsers if parser.lines_wanted]

    def read(self, block: bytes) -> None:
        for parser in self._parsers:
            parser.begin_block(self._blocks)
        if self._splitter.may_rejoin(block):
            self._read_lines(list(self._splitter.lines_of_block(block, self._number)))
            self._number += block.count(b"\n")
            return
        counted_to = 0
        for start, end, parsers in self._rows(block.replace(b"\r", b"\n") + b"\n"):
            self._number += block.count(b"\n", counted_to, start)
            counted_to = start
            for line in self._splitter.lines_of_row(text_of(block[start:end]), self._number):
                self._show(line, parsers)
        self._number += block.count(b"\n", counted_to)

    def finish(self) -> None:
        self._read_lines(list(self._splitter.finish()))
        for parser in self._parsers:
            parser.end_file()

    def _read_lines(self, lines: list[Line]) -> None:
        """For lines that had to be rebuilt before their words could be found."""
        rows = b"".join(line.text.encode() + b"\n" for line in lines)
        index = counted_to = 0
        for start, _, parsers in self._rows(rows):
            index += rows.count(b"\n", counted_to, start)
            counted_to = start
            self._show(lines[index], parsers)

    def _rows(self, rows: bytes) -> Iterator[_Row]:
        """The rows that hold a word, and those that a parser has asked for."""
        position = 0
        for start, end, parsers in [*self._rows_with_words(rows), (len(rows), len(rows), [])]:
            while self._following and position < start:
                row_end = rows.index(b"\n", position)
                yield position, row_end, self._following
                position = row_end + 1
            if parsers:
                if self._following:
                    parsers += [parser for parser in self._following if parser not in parsers]
                yield start, end, parsers
            position = end + 1

    def _rows_with_words(self, rows: bytes) -> list[_Row]:
        searcher, owners = _searcher(tuple(parser.words for parser in self._parsers))
        found: list[_Row] = []
        parsers: list[Parser] = []
        end = -1
        for word, at, _ in searcher.find_matches_as_indexes(rows, overlapping=True):
            parser = self._parsers[owners[word]]
            if at > end:
                end, parsers = rows.index(b"\n", at), [parser]
                found.append((rows.rfind(b"\n", 0, at) + 1, end, parsers))
            elif parser not in parsers:
                parsers.append(parser)
        return found

    def _show(self, line: Line, parsers: list[Parser]) -> None:
        self._following = []
        for parser in parsers:
            if parser.lines_wanted:
                parser.lines_wanted -= 1
            parser.read(line)
            if parser.lines_wanted:
                self._following.append(parser)
