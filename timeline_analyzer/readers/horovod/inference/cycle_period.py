"""Finds a long cycle that no mark or setting shows, from the period at which collectives start.

Gaps of 200.1, 100.1, 300.2, 108.0 and 192.1 ms have a period of 100 ms. The last two come from one late poll.
A steady program can fit a period by chance, so a fit alone is never enough.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ....recording.columns import Array, changes
from ....recording.grouped import deviation
from ....recording.levels import find_changes
from ....recording.table import DEFAULT_CYCLE_US
from .calls import Calls
from .queue_polls import SAME_POLL_US, QueuePolls

# At the default cycle, a request that misses a poll waits for a time between these two.
SHORT_WAIT_US = (800, 2_500)
# A shorter period cannot be told from the rhythm of a backward pass.
_SHORTEST_PERIOD_US, _LONGEST_PERIOD_US = 4_000, 1_000_000
# Polls that find nothing leave no stamp, so even the shortest gaps can be this many cycles long.
_MOST_EMPTY_POLLS = 6
# People set the cycle in whole or half milliseconds, and each sleep lasts a little longer than it should.
_SETTING_STEP_US, _OVERSLEEP_US = 500, 70
# A gap is exactly on the period if it is this close to it, with this much more for each cycle in it.
_TOLERANCE_US, _TOLERANCE_PER_CYCLE_US = 150, 50
# A busy host wakes Horovod late. This share of the gaps must be exact, or their mean cosine this high.
_EXACT_SHARE, _ROUGH_FIT = 0.25, 0.6
# Requests also follow the program's own rhythm, so more of them must be exact.
_EXACT_REQUESTS_SHARE = 0.6
# Collectives that fill this share of the period make a rough fit worthless.
_BUSY_SHARE = 0.2
# Late polls may leave this share of short gaps and short waits, of which a long cycle has none.
_STRAY_SHARE = 0.1
# The period must be this many times steadier than the program's own time.
_CLEARLY_STEADIER = 3
# Gaps of several lengths show a period only if a steady program would give them as seldom as this.
_LARGEST_CHANCE = 0.04
_FEWEST_HITS, _FEWEST_GAPS, _SAMPLE_GAPS = 4, 8, 400


@dataclass(frozen=True)
class _Gaps:
    """From each poll that started a collective to the next."""

    length_us: Array
    work_us: Array  # how much of that Horovod spent on collectives
    crosses_step: Array


class _Fit:
    """How the gaps lie against one period, or against a column of periods."""

    def __init__(self, gaps: _Gaps, period_us: Array | float) -> None:
        self.period_us = period_us
        self.cycles: Array = np.round(gaps.length_us / period_us)
        self.error_us: Array = np.abs(gaps.length_us - self.cycles * period_us)
        # After work that outlasts the cycle, Horovod polls at once, and its period starts anew.
        self.counts: Array = gaps.work_us <= period_us
        self.tolerance_us: Array = _tolerance_us(self.cycles)
        self.is_exact: Array = self.counts & (self.cycles > 0) & (self.error_us <= self.tolerance_us)


def _tolerance_us(cycles: Array) -> Array:
    tolerance_us: Array = _TOLERANCE_US + _TOLERANCE_PER_CYCLE_US * cycles
    return tolerance_us


def find_cycle_period(calls: Calls) -> float | None:
    """Each rank keeps its own period, and a poll ends with the last rank's. So rank 0's requests can be more exact."""
    polls = QueuePolls(calls, DEFAULT_CYCLE_US)
    requests_us = calls.requested_us[changes(polls.of_collective)]
    for stamps_us, least_exact_share in ((polls.at_us, 0), (requests_us, _EXACT_REQUESTS_SHARE)):
        gaps = _gaps(calls, polls, stamps_us)
        period_us = _best_period(gaps) if len(gaps.length_us) >= _FEWEST_GAPS else None
        if period_us is None:
            continue
        fit = _Fit(gaps, period_us)
        # Ranks leave a long transfer at different times. That gives a steady job a rough period of its own.
        is_busy = np.median(gaps.work_us) > _BUSY_SHARE * period_us
        is_exact = fit.is_exact.mean() >= max(least_exact_share, _EXACT_SHARE if is_busy else 0)
        if is_exact and _is_no_chance(gaps, fit, calls, polls):
            return period_us
    return None


def longest_possible_cycle_us(calls: Calls) -> float | None:
    """None if the cycle is shown to be short: requests wait briefly, or a step's first poll follows the last end."""
    polls = QueuePolls(calls, DEFAULT_CYCLE_US)
    gaps = _gaps(calls, polls, polls.at_us)
    if _share_of_short_waits(calls) > _STRAY_SHARE or not gaps.crosses_step.any():
        return None
    across_us, work_us = gaps.length_us[gaps.crosses_step], gaps.work_us[gaps.crosses_step]
    if deviation(across_us - work_us) <= deviation(across_us) / 2:
        return None
    return float(np.quantile(gaps.length_us, _STRAY_SHARE))


def _gaps(calls: Calls, polls: QueuePolls, stamps_us: Array) -> _Gaps:
    """`stamps_us` has a time for each poll. The gaps are of one level, since two step times often share a period."""
    begins_step = changes(calls.step[changes(polls.of_collective)])
    firsts = np.flatnonzero(begins_step)[:_SAMPLE_GAPS]
    edges = [0, *firsts[find_changes(np.diff(stamps_us[firsts]))], len(stamps_us)]
    start, stop = max(pairwise(edges), key=lambda level: min(level[1] - level[0], _SAMPLE_GAPS))
    sample = slice(start, min(stop, start + _SAMPLE_GAPS))
    return _Gaps(
        length_us=np.diff(stamps_us)[sample],
        work_us=(polls.free_at_us - polls.at_us)[:-1][sample],
        crosses_step=begins_step[1:][sample],
    )


def _share_of_short_waits(calls: Calls) -> float:
    waits_us = calls.negotiated_us - calls.requested_us
    return float(((waits_us > SHORT_WAIT_US[0]) & (waits_us < SHORT_WAIT_US[1])).mean())


def _best_period(gaps: _Gaps) -> float | None:
    shortest_us = min(float(np.quantile(gaps.length_us, 0.2)), _LONGEST_PERIOD_US)
    lowest = max(_SHORTEST_PERIOD_US, shortest_us / _MOST_EMPTY_POLLS) // _SETTING_STEP_US
    periods_us = np.arange(lowest, 1.5 * shortest_us / _SETTING_STEP_US) * _SETTING_STEP_US + _OVERSLEEP_US
    if not len(periods_us):
        return None
    column_us = periods_us[:, None]
    fit = _Fit(gaps, column_us)
    counted = np.maximum(fit.counts.sum(axis=1), _FEWEST_GAPS)
    is_gap = fit.counts & (fit.cycles > 0)
    by_chance = np.minimum(2 * fit.tolerance_us / column_us, 1) * is_gap
    exact_share = (fit.is_exact - by_chance).sum(axis=1) / counted
    rough_fit = (np.cos(2 * np.pi * fit.error_us / column_us) * is_gap).sum(axis=1) / counted
    for score, least in ((exact_share, _EXACT_SHARE), (rough_fit, _ROUGH_FIT)):
        good_us = periods_us[score >= max(least, 0.8 * score.max())]
        if len(good_us):
            # Half of a true period fits too, so the best of the long ones is taken.
            return float(periods_us[np.argmax(score * (periods_us > 0.7 * good_us[-1]))])
    return None


def _is_no_chance(gaps: _Gaps, fit: _Fit, calls: Calls, polls: QueuePolls) -> bool:
    across = fit.counts & gaps.crosses_step
    if across.sum() < _FEWEST_HITS:
        return False
    # Horovod cannot poll twice within one cycle.
    if (fit.cycles[fit.counts] == 0).mean() > _STRAY_SHARE:
        return False
    if _is_steadier_than_a_steady_program(gaps, fit, across):
        return True

    odd_steps = fit.cycles[across] != np.median(fit.cycles[across])
    steps_differ = deviation(gaps.work_us[across]) > 0 or odd_steps.mean() >= _EXACT_SHARE
    if _share_of_short_waits(calls) > _STRAY_SHARE or not steps_differ:
        return False
    has_exact_steps = (fit.is_exact & across).sum() >= _FEWEST_HITS / 2
    is_exact_at_several_lengths = has_exact_steps and _chance_of_exact_lengths(fit) <= _LARGEST_CHANCE
    return bool(is_exact_at_several_lengths or _requests_fall_on_polls(calls, polls))


def _chance_of_exact_lengths(fit: _Fit) -> float:
    """How likely a steady program's gaps are to lie on the period at as many different lengths as these do.

    The shortest length proves nothing, since the period was chosen to fit it.
    """
    hits_by_cycles = np.bincount(fit.cycles[fit.is_exact].astype(np.int64))
    further_cycles = np.flatnonzero(hits_by_cycles >= 2)[1:]
    window_us = 2 * _tolerance_us(further_cycles)
    return float(np.prod(np.minimum(window_us / fit.period_us, 1)))


def _is_steadier_than_a_steady_program(gaps: _Gaps, fit: _Fit, across: Array) -> bool:
    """A program goes on when its last collective ends. Only a cycle keeps the next poll from moving with that end.

    Take gaps of 274, 276, 268 and 285 ms, of which collectives took 12, 13, 5 and 22 ms. They fit a period of 275 ms.
    But what remains, 262, 263, 263 and 263 ms, is steadier still. So that is the program's own time, and no cycle.
    """
    work_us = gaps.work_us[across]
    program_us = gaps.length_us[across] - work_us
    variation_us = min(deviation(work_us), deviation(program_us))
    error_us = float(np.median(fit.error_us[across]))
    return variation_us > max(_CLEARLY_STEADIER * error_us, _OVERSLEEP_US)


def _requests_fall_on_polls(calls: Calls, polls: QueuePolls) -> bool:
    """Under a short cycle, an early rank's requests are stamped at any time. Under a long one, only at the polls."""
    requested_us = calls.requested_us[calls.negotiated_us - calls.requested_us > SHORT_WAIT_US[1]]
    nearest = np.minimum(np.searchsorted(polls.at_us, requested_us - SAME_POLL_US), len(polls.at_us) - 1)
    at_poll = np.abs(polls.at_us[nearest] - requested_us) <= SAME_POLL_US
    return bool(at_poll.sum() >= max(_FEWEST_HITS, len(requested_us) / 2))
