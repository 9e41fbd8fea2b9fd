"""Chooses the pairs of hosts whose links are measured. No host is in two pairs of one round.

A survey measures each host twice: with its neighbour, and with a host of the other half. Then only the doubts are
followed up. So the number of rounds does not grow with the hosts.
"""

from __future__ import annotations

import collections
import statistics
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

# A figure is low if it is this many standard deviations under the median. That limit is kept between these shares.
_DEVIATIONS, _LOWEST_SHARE, _HIGHEST_SHARE = 3, 2 / 3, 0.8
# Fewer figures show no spread, and get the lowest limit.
_FEWEST_FOR_A_SPREAD = 5
_DEVIATION_PER_MEDIAN_DISTANCE = 1.4826
# Up to this many hosts, all pairs take no longer than a survey and its follow-up.
_FEW_HOSTS = 4
_MOST_FOLLOW_UPS = 6
# Other work can only lower a figure, so a low one is measured this often. The best counts.
TRIES = 3


class Standard(NamedTuple):
    usual: float
    least: float  # a figure under this is low


def standard_of(figures: Sequence[float], singles: Sequence[float] = ()) -> Standard:
    """It holds for as long as no more than half of the figures are low.

    If each figure is the best of several, `singles` has all of those. They show the spread.
    """
    usual = statistics.median_high(figures)
    distance = statistics.median_low(abs(figure - usual) for figure in singles or figures)
    deviation = _DEVIATION_PER_MEDIAN_DISTANCE * distance
    least = usual - _DEVIATIONS * deviation if len(figures) >= _FEWEST_FOR_A_SPREAD else 0
    return Standard(usual, min(max(least, _LOWEST_SHARE * usual), _HIGHEST_SHARE * usual))


def standards_by_kind(figures: Sequence[tuple[Hashable, float]]) -> dict[Hashable, Standard]:
    of_each_kind = collections.defaultdict(list)
    for kind, figure in figures:
        of_each_kind[kind].append(figure)
    return {kind: standard_of(own) for kind, own in of_each_kind.items()}


class Rates:
    """The measured paths, each from one host to another. Hosts go by their numbers, and each has a kind of card."""

    def __init__(self, kinds: Sequence[Hashable]) -> None:
        self.kinds = kinds
        self.best: dict[tuple[int, int], float] = {}
        self.counts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._surveyed: dict[int, list[float]] = {}  # by host. A later round has fewer pairs, and can be faster

    def add(self, path: tuple[int, int], gbit_s: float, is_survey: bool) -> None:
        self.best[path] = max(self.best.get(path, 0), gbit_s)
        self.counts[path] += 1
        for host in path if is_survey else ():
            self._surveyed.setdefault(host, []).append(gbit_s)

    def standards(self) -> dict[Hashable, Standard]:
        """A slow host lowers its peers' rates too, so each host counts with its best."""
        hosts_of_kind = collections.defaultdict(list)
        for host, rates in self._surveyed.items():
            hosts_of_kind[self.kinds[host]].append(rates)
        return {
            kind: standard_of([max(rates) for rates in hosts], [rate for rates in hosts for rate in rates])
            for kind, hosts in hosts_of_kind.items()
        }

    def slow_and_fast(self) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
        """Between two kinds, a path that is slow only for the faster one is neither."""
        least = {kind: standard.least for kind, standard in self.standards().items()}
        low_ends = {path: sum(rate < least.get(self.kinds[end], 0) for end in path) for path, rate in self.best.items()}
        return {path for path in low_ends if low_ends[path] == 2}, {path for path in low_ends if not low_ends[path]}


def all_pairs(count: int) -> list[list[tuple[int, int]]]:
    """Every pair once: a round-robin tournament."""
    seats = [*range(count), *[-1] * (count % 2)]
    plan = []
    for _ in range(len(seats) - 1):
        pairs = [(seats[n], seats[-1 - n]) for n in range(len(seats) // 2)]
        plan.append([pair for pair in pairs if -1 not in pair])
        seats.insert(1, seats.pop())
    return [pairs for pairs in plan if pairs]


def survey(count: int, has_all_pairs: bool) -> list[list[tuple[int, int]]]:
    """The second round loads the uplinks, if neighbours in the list of hosts share a switch."""
    if has_all_pairs or count <= _FEW_HOSTS:
        return all_pairs(count)
    half = (count + 1) // 2
    return [
        [(host, host + 1) for host in range(0, count - 1, 2)],
        [(host, host + half) for host in range(count - half)],
    ]


def follow_ups(rates: Rates) -> Iterator[list[tuple[int, int]]]:
    """The caller adds each round's results to `rates`, before it asks for the next.

    A host with no fast path in one direction is paired with a host that has proved good, and then another.
    A slow path that no such host explains is measured again.
    """
    follow_up_counts: collections.Counter[int] = collections.Counter()
    for _ in range(_MOST_FOLLOW_UPS):
        slow, fast = rates.slow_and_fast()
        cleared = {(end, path[end]) for path in fast for end in (0, 1)}
        suspects = {host for path in slow for end, host in enumerate(path) if (end, host) not in cleared}
        free = {host for end, host in cleared if (1 - end, host) in cleared}
        pairs = []
        for suspect in sorted(suspects, key=lambda host: (follow_up_counts[host], host)):
            if free and follow_up_counts[suspect] < TRIES - 1:
                partner = min(free, key=lambda host: _unfitness(rates, suspect, host))
                free.remove(partner)
                follow_up_counts[suspect] += 1
                pairs.append((suspect, partner))
        taken = {host for pair in pairs for host in pair}
        for path in sorted(slow):
            is_explained = any(follow_up_counts[host] and (end, host) not in cleared for end, host in enumerate(path))
            if rates.counts[path] < TRIES and not is_explained and taken.isdisjoint(path):
                taken.update(path)
                pairs.append(path)
        if not pairs:
            return
        yield pairs


def _unfitness(rates: Rates, suspect: int, partner: int) -> tuple[bool, bool, int, int]:
    """The best partner is a new one of the same kind, and near."""
    return (
        (suspect, partner) in rates.best,
        rates.kinds[suspect] != rates.kinds[partner],
        abs(suspect - partner),
        partner,
    )
