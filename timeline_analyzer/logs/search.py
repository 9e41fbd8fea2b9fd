"""Finds the parsers' words in a log's bytes. For a long log, another core does that ahead of the parsers."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick, Implementation
from numpy.typing import NDArray

Words = tuple[tuple[str, ...], ...]  # of each parser
Match = tuple[int, int, int]  # a word's number, its start and its end

# One search covers this many blocks, since its thread must wait for the interpreter before and after it.
_BLOCKS_A_SEARCH = 16
# The thread has this many searches to do, so it goes on while the next blocks are read.
_SEARCHES_AHEAD = 2


class Found(NamedTuple):
    words: Words
    matches: list[Match]
    line_ends: NDArray[np.intp]
    offset: int  # of the block, in the bytes that were searched

    def lines_before(self, places: list[int]) -> list[int]:
        """For each of these places in the block, how many lines end before it."""
        counts: list[int] = self.line_ends.searchsorted(np.array(places, np.intp) + self.offset).tolist()
        return counts


@lru_cache(maxsize=16)
def _searcher_of(words_of_parsers: Words, is_long: bool) -> BytesAhoCorasick:
    """A search for all words at once. A DFA searches a fifth faster, but takes ten times as long to build."""
    words = [word.encode() for words in words_of_parsers for word in words]
    return BytesAhoCorasick(words, implementation=Implementation.DFA if is_long else Implementation.ContiguousNFA)


@lru_cache(maxsize=16)
def owners_of(words_of_parsers: Words) -> list[int]:
    """For each word, the place of its parser."""
    return [place for place, words in enumerate(words_of_parsers) for _ in words]


def rows_of(block: bytes) -> bytes:
    """Each row ends with a line feed. A progress bar's rows end with a carriage return."""
    rows = block.replace(b"\r", b"\n")
    return rows if rows.endswith(b"\n") else rows + b"\n"


def search(words: Words, block: bytes, is_long: bool = False) -> Found:
    matches = _searcher_of(words, is_long).find_matches_as_indexes(rows_of(block), overlapping=True)
    return Found(words, matches, np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")), 0)


def search_ahead(blocks: Iterable[bytes], used: Counter[Words]) -> Iterator[tuple[bytes, Found | None]]:
    """Gives each block, with a search for the words that were used most of late. The caller counts those in `used`."""
    remaining = iter(blocks)
    batches = iter(lambda: list(itertools.islice(remaining, _BLOCKS_A_SEARCH)), [])
    yield from ((block, None) for block in next(batches, []))
    with ThreadPoolExecutor(1) as pool:
        waiting = deque[Iterator[tuple[bytes, Found]]]()
        for batch in batches:
            searching = pool.submit(search, used.most_common(1)[0][0], b"".join(batch), is_long=True)
            waiting.append(zip(batch, _divided(searching, batch), strict=True))
            if len(waiting) > _SEARCHES_AHEAD:
                used.clear()
                yield from waiting.popleft()
        yield from itertools.chain.from_iterable(waiting)


def _divided(searching: Future[Found], blocks: list[bytes]) -> Iterator[Found]:
    found = searching.result()
    edges = [0, *itertools.accumulate(map(len, blocks))]
    matches = [bisect.bisect_right(found.matches, edge, key=lambda match: match[2]) for edge in edges[:-1]]
    matches.append(len(found.matches))
    line_ends = np.split(found.line_ends, found.line_ends.searchsorted(edges[1:-1]))
    for edge, (start, stop), ends in zip(edges, itertools.pairwise(matches), line_ends, strict=False):
        yield Found(found.words, found.matches[start:stop], ends, edge)
