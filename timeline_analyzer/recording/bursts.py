"""Finds stretches in which far more steps are slow than around them, although most are not.

The method is the Bernoulli scan statistic (Kulldorff, 1997): the likelihood ratio of two shares of slow steps, one
inside a stretch and one outside it. Page's CUSUM proposes the stretches, for a few shares that a burst may have.
"""

from __future__ import annotations

import math

import numpy as np

from .columns import Array

# A level lasts for this many steps and this long, and differs from its neighbours by this factor.
FEWEST_STEPS, SHORTEST_US, SMALLEST_FACTOR = 5, 1_000_000, 1.1
# A step is slow from this factor on its level, and from this many times the level's usual deviation.
_SLOW_FACTOR, _SLOW_DEVIATIONS = 1.3, 5
# A burst needs this log-likelihood ratio, plus the logarithm of the number of steps.
_LIKELIHOOD, _FEWEST_SLOW_STEPS = 8.0, 4
_BURST_SHARES = (0.05, 0.15, 0.3, 0.5, 0.8)
# A burst reaches the level's edge unless the quiet steps in between have less than this chance.
_EDGE_CHANCE = 0.01
# A longer step counts as this many usual ones, so that one hang cannot outweigh all other steps.
_PAUSE_FACTOR = 4
_MOST_BURSTS = 50


def find_bursts(length_us: Array) -> list[int]:
    """The first step of each burst, and the first after it. Index 0 and the end are left out."""
    logs = np.log(np.maximum(length_us, 1.0))
    excess = logs - np.median(logs)
    is_slow = excess > max(math.log(_SLOW_FACTOR), _SLOW_DEVIATIONS * float(np.median(np.abs(excess))))
    slow_at_the_end = int(np.argmin(is_slow[::-1]))
    if 0 < slow_at_the_end < 2 * FEWEST_STEPS:  # they may be the start of a new level, which has a sharper onset
        is_slow[-slow_at_the_end:] = False
    capped_us = np.minimum(length_us, _PAUSE_FACTOR * np.median(length_us))
    edges, pieces = set[int](), [(0, len(length_us))]
    while pieces and len(edges) < 2 * _MOST_BURSTS:
        start, stop = pieces.pop()
        if burst := _strongest(is_slow[start:stop], capped_us[start:stop], _LIKELIHOOD + math.log(len(length_us))):
            first, after = start + burst[0], start + burst[1]
            edges |= {first, after}
            pieces += [(start, first), (after, stop)]
    return sorted(edges - {0, len(length_us)})


def _strongest(is_slow: Array, length_us: Array, threshold: float) -> tuple[int, int] | None:
    if is_slow.sum() < _FEWEST_SLOW_STEPS:
        return None
    usual = float(is_slow.mean())
    proposed = {_to_the_edges(is_slow, *_propose(is_slow, share, usual)) for share in _BURST_SHARES if share > usual}
    ratios = {burst: _ratio(is_slow, length_us, *burst) for burst in sorted(proposed)}
    return max((burst for burst in ratios if ratios[burst] >= threshold), key=ratios.__getitem__, default=None)


def _propose(is_slow: Array, share: float, usual: float) -> tuple[int, int]:
    """The stretch that speaks most for this share of slow steps, against the usual one."""
    evidence = np.append(0, np.cumsum(np.where(is_slow, math.log(share / usual), math.log((1 - share) / (1 - usual)))))
    stop = int(np.argmax(evidence - np.minimum.accumulate(evidence)))
    return int(np.argmin(evidence[:stop])), stop


def _to_the_edges(is_slow: Array, start: int, stop: int) -> tuple[int, int]:
    quiet_share = 1 - is_slow[start:stop].mean()

    def is_near(steps: int) -> bool:
        return bool(steps < FEWEST_STEPS or quiet_share**steps >= _EDGE_CHANCE)

    return 0 if is_near(start) else start, len(is_slow) if is_near(len(is_slow) - stop) else stop


def _ratio(is_slow: Array, length_us: Array, start: int, stop: int) -> float:
    """0 for a stretch that is too short, or hardly slower than the rest."""
    inside = np.zeros(len(is_slow), bool)
    inside[start:stop] = True
    if inside.all() or stop - start < FEWEST_STEPS or is_slow[inside].sum() < _FEWEST_SLOW_STEPS:
        return 0
    if length_us[inside].sum() < SHORTEST_US or length_us[inside].mean() < SMALLEST_FACTOR * length_us[~inside].mean():
        return 0
    return _likelihood(is_slow[inside]) + _likelihood(is_slow[~inside]) - _likelihood(is_slow)


def _likelihood(is_slow: Array) -> float:
    """The logarithm of the chance of these steps, if each is slow with the share that they show."""
    slow = int(is_slow.sum())
    return sum(count * math.log(count / len(is_slow)) for count in (slow, len(is_slow) - slow) if count)
