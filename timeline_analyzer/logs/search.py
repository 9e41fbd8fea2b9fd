"""Finds the parsers' words in a log's bytes. For a long log, another core does that ahead of the parsers."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

Words = tuple[tuple[str, ...], ...]  # of each parser
Match = tuple[int, int, int]  # a word's number, its start and its end

# One search covers this many blocks, since its thread must wait for the interpreter before and after it.
_BLOCKS_A_SEARCH = 16
# The thread has this many searches to do, so it goes on while the next blocks are read.
_SEARCHES_AHEAD = 2


class Found(NamedTuple):
    words: Words
    matches: list[Match]
    offset: int  # of the block, in the bytes that were searched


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


def search(words: Words, rows: bytes, is_long: bool = False) -> Found:
    return Found(words, _searcher_of(words, is_long).find_matches_as_indexes(rows, overlapping=True), 0)


def search_ahead(blocks: Iterable[bytes], used: Counter[Words]) -> Iterator[tuple[bytes, Found | None]]:
    """Gives each block, with a search for the words that were used most of late. The caller counts those in `used`."""
    remaining = iter(blocks)
    batches = iter(lambda: list(itertools.islice(remaining, _BLOCKS_A_SEARCH)), [])
    yield from ((block, None) for block in next(batches, []))
    with ThreadPoolExecutor(1) as pool:
        waiting = deque[Iterator[tuple[bytes, Found]]]()
        for batch in batches:
            rows = list(map(rows_of, batch))
            searching = pool.submit(search, used.most_common(1)[0][0], b"".join(rows), is_long=True)
            waiting.append(zip(batch, _divided(searching, rows), strict=True))
            if len(waiting) > _SEARCHES_AHEAD:
                used.clear()
                yield from waiting.popleft()
        yield from itertools.chain.from_iterable(waiting)


def _divided(searching: Future[Found], rows: list[bytes]) -> Iterator[Found]:
    found = searching.result()
    edges = [0, *itertools.accumulate(map(len, rows))]
    places = [bisect.bisect_right(found.matches, edge, key=lambda match: match[2]) for edge in edges]
    for edge, (start, stop) in zip(edges, itertools.pairwise(places), strict=False):
        yield Found(found.words, found.matches[start:stop], edge)
