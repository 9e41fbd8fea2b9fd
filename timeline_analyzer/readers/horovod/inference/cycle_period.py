"""Finds a long cycle that no mark or setting shows, from the period at which collectives start.

Gaps of 200.1, 100.1, 300.2, 108.0 and 192.1 ms have a period of 100 ms. The last two come from one late poll.
A tensor that one rank lacks at a poll waits for the next, so such waits are multiples of the period too.
A steady program can fit a period by chance, so a fit alone is never enough.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ....recording.columns import Array, Columns, changes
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
# A busy host wakes Horovod late, so this share of exact gaps is enough.
_EXACT_SHARE = 0.25
# A period is tested further only if the gaps' mean logarithm of its odds is this high.
_LEAST_ODDS = 0.5
# The shares of gaps that are exact, that are off by a late wake-up of about this long, and that are anywhere.
_EXACT_WEIGHT, _LATE_WEIGHT, _LATE_US, _STRAY_WEIGHT = 0.35, 0.45, 2_500, 0.2
# Requests also follow the program's own rhythm, so more of them must be exact.
_EXACT_REQUESTS_SHARE = 0.5
# Collectives that fill this share of the period make a rough fit worthless.
_BUSY_SHARE = 0.2
# Late polls may leave this share of short gaps and short waits, of which a long cycle has none.
_STRAY_SHARE = 0.1
# The period must be this many times steadier than the program's own time.
_CLEARLY_STEADIER = 3
# Gaps of several lengths show a period only if a steady program would give them as seldom as this.
_LARGEST_CHANCE = 0.04
_FEWEST_HITS, _FEWEST_GAPS, _SAMPLE_GAPS = 4, 8, 400


@dataclass
class _Gaps(Columns):
    """From each poll that started a collective to the next."""

    length_us: Array
    work_us: Array  # how much of that Horovod spent on collectives
    crosses_step: Array
    wait_us: Array  # at its end, the first collective had been asked for this long


class _Fit:
    """How the gaps lie against one period."""

    def __init__(self, gaps: _Gaps, period_us: float) -> None:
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
    of_polls = _gaps(calls, polls, polls.at_us)
    period_us = _best_period(of_polls[:_SAMPLE_GAPS]) if len(of_polls) >= _FEWEST_GAPS else None
    if period_us is None:
        return None
    own_stamps_us = calls.requested_us[changes(polls.of_collective)]
    own_stamps_us[1:] = np.where(_is_own_wait(of_polls), own_stamps_us[1:], polls.at_us[1:])
    for all_gaps, least_exact_share in ((of_polls, 0), (_gaps(calls, polls, own_stamps_us), _EXACT_REQUESTS_SHARE)):
        gaps = _of_one_level(all_gaps)
        fit = _Fit(gaps, period_us)
        # Ranks leave a long transfer at different times. That gives a steady job a rough period of its own.
        is_busy = np.median(gaps.work_us) > _BUSY_SHARE * period_us
        is_exact = fit.is_exact.mean() >= max(least_exact_share, _EXACT_SHARE if is_busy else 0)
        if len(gaps) >= _FEWEST_GAPS and is_exact and _is_no_chance(gaps, fit, calls):
            return period_us
    return None


def longest_possible_cycle_us(calls: Calls) -> float | None:
    """None if the cycle is shown to be short: requests wait briefly, or a step's first poll follows the last end.

    Where all gaps lie exactly on one period, brief waits only show that the ranks poll close together.
    """
    polls = QueuePolls(calls, DEFAULT_CYCLE_US)
    gaps = _of_one_level(_gaps(calls, polls, polls.at_us))
    period_us = _best_period(gaps) if len(gaps) >= _FEWEST_GAPS else None
    is_exact = period_us is not None and _is_always_exact(gaps, _Fit(gaps, period_us))
    if is_exact and not gaps.crosses_step.all():  # steps with a single poll fit their own length
        return period_us
    if (_share_of_short_waits(calls) > _STRAY_SHARE and not is_exact) or not gaps.crosses_step.any():
        return None
    across_us, work_us = gaps.length_us[gaps.crosses_step], gaps.work_us[gaps.crosses_step]
    if deviation(across_us - work_us) <= deviation(across_us) / 2:
        return None
    return float(np.quantile(gaps.length_us, _STRAY_SHARE))


def _gaps(calls: Calls, polls: QueuePolls, stamps_us: Array) -> _Gaps:
    """`stamps_us` has a time for each poll."""
    is_first = changes(polls.of_collective)
    return _Gaps(
        length_us=np.diff(stamps_us),
        work_us=(polls.free_at_us - polls.at_us)[:-1],
        crosses_step=changes(calls.step[is_first])[1:],
        wait_us=(polls.at_us - calls.requested_us[is_first])[1:],
    )


def _of_one_level(gaps: _Gaps) -> _Gaps:
    """Two step times often share a period, so gaps of different levels prove nothing together."""
    firsts = np.append(0, np.flatnonzero(gaps.crosses_step) + 1)[:_SAMPLE_GAPS]
    stamps_us = np.append(0, np.cumsum(gaps.length_us))
    edges = [0, *firsts[find_changes(np.diff(stamps_us[firsts]))], len(stamps_us)]
    start, stop = max(pairwise(edges), key=lambda level: min(level[1] - level[0], _SAMPLE_GAPS))
    return gaps[start : min(stop, start + _SAMPLE_GAPS)]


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
    counts, is_own = gaps.work_us <= column_us, _is_own_wait(gaps)
    gap_odds, wait_odds = _log_odds(gaps.length_us, column_us), _log_odds(gaps.wait_us[is_own], column_us)
    # Rank 0 can start a collective at its own poll, before another rank's. The next gap makes up for that.
    # Two gaps together are a second chance to fit, so their odds count for less.
    with_previous_us = gaps.length_us[1:] + gaps.length_us[:-1]
    gap_odds[:, 1:] = np.maximum(gap_odds[:, 1:], _log_odds(with_previous_us, column_us) - 1)
    # A wait can also be the distance between two ranks' polls. So it can speak for a period, but not against one.
    wait_odds = np.maximum(wait_odds, 0) * counts[:, is_own]
    odds = (gap_odds * counts).sum(axis=1) + wait_odds.sum(axis=1)
    return float(periods_us[odds.argmax()]) if odds.max() > _LEAST_ODDS * len(gaps) else None


def _is_own_wait(gaps: _Gaps) -> Array:
    """A request that was stamped at the poll before only repeats that gap."""
    is_own: Array = (gaps.wait_us > SHORT_WAIT_US[1]) & (np.abs(gaps.wait_us - gaps.length_us) > SAME_POLL_US)
    return is_own


def _log_odds(length_us: Array, period_us: Array) -> Array:
    """How much likelier each length is under the period than by chance. Half of a true period fits half as well."""
    cycles = np.maximum(np.round(length_us / period_us), 1)
    error_us, tolerance_us = np.abs(length_us - cycles * period_us), _tolerance_us(cycles)
    exact = _EXACT_WEIGHT * (error_us <= tolerance_us) / (2 * tolerance_us)
    late = _LATE_WEIGHT * np.exp(-error_us / _LATE_US) / (2 * _LATE_US)
    odds: Array = np.log(period_us * (exact + late) + _STRAY_WEIGHT)
    return odds


def _is_no_chance(gaps: _Gaps, fit: _Fit, calls: Calls) -> bool:
    across = fit.counts & gaps.crosses_step
    if across.sum() < _FEWEST_HITS:
        return False
    # Horovod cannot poll twice within one cycle.
    if (fit.cycles[fit.counts] == 0).mean() > _STRAY_SHARE:
        return False
    if _is_steadier_than_a_steady_program(gaps, fit, across):
        return True
    if _is_always_exact(gaps, fit) and _chance_of_exact_lengths(fit) <= _LARGEST_CHANCE:
        return True

    odd_steps = fit.cycles[across] != np.median(fit.cycles[across])
    steps_differ = deviation(gaps.work_us[across]) > 0 or odd_steps.mean() >= _EXACT_SHARE
    if _share_of_short_waits(calls) > _STRAY_SHARE or not steps_differ:
        return False
    has_exact_steps = (fit.is_exact & across).sum() >= _FEWEST_HITS / 2
    is_exact_at_several_lengths = has_exact_steps and _chance_of_exact_lengths(fit) <= _LARGEST_CHANCE
    return bool(is_exact_at_several_lengths or _waits_last_one_period(gaps, fit))


def _is_always_exact(gaps: _Gaps, fit: _Fit) -> bool:
    """At a short cycle, even a steady program often comes one poll sooner or later.

    Equal layers fit their own length. So the gaps across steps must fit too, and more closely than such a poll.
    """
    across_us = fit.error_us[gaps.crosses_step]
    fits_across = len(across_us) >= _FEWEST_HITS and np.median(across_us) <= DEFAULT_CYCLE_US / 4
    return bool(fits_across and fit.is_exact.mean() >= 1 - _STRAY_SHARE)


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


def _waits_last_one_period(gaps: _Gaps, fit: _Fit) -> bool:
    """A late rank makes the others wait for any time. Under a long cycle, they wait from one poll to the next."""
    is_long = fit.counts & (gaps.wait_us > fit.period_us * 3 / 4)
    error_us = np.abs(gaps.wait_us[is_long] - fit.period_us)
    is_near = error_us <= np.minimum(2 * _LATE_US, fit.period_us / 10)
    has_exact_gaps = fit.is_exact.sum() >= _FEWEST_HITS
    return bool(has_exact_gaps and is_near.sum() >= max(_FEWEST_HITS / 2, is_long.sum() * 2 / 3))
