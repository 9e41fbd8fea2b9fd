"""Sorts the ranks' files by the attempt, or the profiled window, that wrote them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

File = TypeVar("File")


def group_by_attempt(
    files: Iterable[File],
    rank_of: Callable[[File], int],
    start_of: Callable[[File], float],
    may_belong_together: Callable[[File, File], bool] = lambda *_: True,
) -> list[dict[int, File]]:
    """Each attempt's files by rank. The earliest attempt comes first.

    Hosts' clocks can be hours apart. So ranks with a file for every attempt are paired in order.
    Any other rank's file joins the attempt that began nearest in time.
    """
    by_rank: dict[int, list[File]] = defaultdict(list)
    for file in sorted(files, key=start_of):
        by_rank[rank_of(file)].append(file)

    attempts: list[dict[int, File]] = []
    for rank in sorted(by_rank, key=lambda rank: (-len(by_rank[rank]), rank)):
        is_in_every_attempt = len(by_rank[rank]) == len(attempts)
        for place, file in enumerate(by_rank[rank]):
            distances = {
                index: abs(start_of(_first(attempt)) - start_of(file))
                for index, attempt in enumerate(attempts)
                if rank not in attempt and may_belong_together(_first(attempt), file)
            }
            if is_in_every_attempt and place in distances:
                attempts[place][rank] = file
            elif distances:
                attempts[min(distances, key=distances.__getitem__)][rank] = file
            else:
                attempts.append({rank: file})
    attempts.sort(key=lambda attempt: start_of(_first(attempt)))
    return [dict(sorted(attempt.items())) for attempt in attempts]


def _first(attempt: dict[int, File]) -> File:
    return next(iter(attempt.values()))
