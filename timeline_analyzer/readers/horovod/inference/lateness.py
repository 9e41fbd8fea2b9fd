"""Tells a late rank from ranks that left a slow transfer at different times.

Both make the ranks start the next segment apart. Here are the first and the last rank's requests in four steps,
in ms after rank 0 left a transfer of 350 ms:

    no late rank      51/156   157/270    50/157   155/283
    rank 1 late      156/491   155/613   156/608   154/589

In the first line rank 0 needs 156 ms, and the other rank leaves the transfer before or after it.
In the second line no step has the last rank as early as any step has the first, so one rank is late.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array, changes
from ....recording.delays import RankDelays
from ....recording.grouped import group_deviation, group_max, group_quantile
from ....recording.segments import Segments
from ..decoding.trace import LateTicks
from .calls import Calls
from .queue_polls import USUAL_EXIT_SHARE, QueuePolls
from .readiness import HIGH_QUANTILE, LOW_QUANTILE

# A late rank keeps its distance to within this share, however long the transfer before it took.
_STEADY_SHARE = 0.2
# A call follows a transfer at once if it can come within this share of the transfer's length.
_AT_ONCE_SHARE = 0.1
# Behind a slow link, ranks are often nearly as far apart as they compute. A late rank is this many times as far.
_LONGER_FACTOR = 1.25


@dataclass(frozen=True)
class Lateness:
    """A value for each call. `LastRank` explains the columns."""

    late_us: Array
    least_late_us: Array
    computes_longer: Array
    held_up_us: Array


def split_spread(
    calls: Calls, segments: Segments, polls: QueuePolls, spread_us: Array, ticks: LateTicks | None
) -> Lateness:
    """`ticks` is None while the response cache hides the ranks."""
    first_row, place = segments.first_row, segments.place
    transfer_us = polls.cpu_transfer_before_us(segments.begin_us)
    transfer_us[0] = group_quantile(place, transfer_us, 0.5)[0]  # the one before the first call is not among them
    gap_us = spread_us[first_row]
    last_us = np.maximum(calls.negotiated_us[first_row] - segments.begin_us, gap_us)
    first_us = last_us - gap_us

    longer_us = _longer_compute_us(segments, polls, ticks, gap_us)
    # Ranks cannot leave a transfer further apart than it is long.
    is_proved = (gap_us > transfer_us) | (longer_us > 0)
    usual_late_us = _usual_lateness(place, first_us, last_us, transfer_us)
    late_us = np.where(is_proved, gap_us, np.minimum(gap_us, usual_late_us))
    skew_us = gap_us - late_us
    # What the steps after a short transfer prove holds for the others too, if the lateness is steady.
    often_proved_us = np.minimum(group_quantile(place, gap_us - transfer_us, HIGH_QUANTILE), usual_late_us)
    most_skew_us = np.clip(gap_us - np.maximum(often_proved_us, longer_us), 0, transfer_us)

    # Only a rank that left after rank 0 held the job up. One that left before it merely waited.
    on_time_us = last_us - late_us
    both_us = np.append(first_us, on_time_us)
    compute_us = group_quantile(np.append(place, place), both_us, 0.5)[: len(place)]
    exit_us = np.clip(on_time_us - compute_us, 0, skew_us)
    if ticks is not None:
        exit_us = np.where(_rank_0_is_late(ticks, calls.negotiated_us[first_row], polls), 0, skew_us)
    # A call straight after the transfer is not even stamped until the last rank has left it.
    soonest_us = group_quantile(place, on_time_us, LOW_QUANTILE)
    at_once = soonest_us < _AT_ONCE_SHARE * transfer_us
    exit_us = np.where(at_once, np.clip(on_time_us - soonest_us, 0, USUAL_EXIT_SHARE * transfer_us), exit_us)

    segment = segments.of_row
    return Lateness(
        late_us=np.maximum(spread_us - skew_us[segment], 0).astype(np.float32),
        least_late_us=np.maximum(spread_us - most_skew_us[segment], 0).astype(np.float32),
        computes_longer=(longer_us > 0)[segment],
        held_up_us=exit_us[segment].astype(np.float32),
    )


def _longer_compute_us(segments: Segments, polls: QueuePolls, ticks: LateTicks | None, gap_us: Array) -> Array:
    """For each segment, how much longer than rank 0 the last rank is proved to have computed.

    A poll needs all ranks, so each has left the transfer by the first request.
    So ranks that compute alike are never further apart than they compute. Rank 0's own request bounds that time.
    If rank 0 asks after 170 ms, and the ranks are 350 ms apart, the last one computes at least 180 ms longer.
    """
    if not ticks:
        return np.zeros(len(gap_us))
    asked_us = ticks.rank_0_requests_us
    next_us = asked_us[np.searchsorted(asked_us, segments.begin_us).clip(max=len(asked_us) - 1)]
    compute_us = next_us - segments.begin_us + polls.cycle_us
    is_usual = group_quantile(segments.place, gap_us - _LONGER_FACTOR * compute_us, 0.5) > 0
    return np.where(is_usual & (next_us >= segments.begin_us), np.maximum(gap_us - compute_us, 0), 0)


def _rank_0_is_late(ticks: LateTicks, negotiated_us: Array, polls: QueuePolls) -> Array:
    """For each of these ends of a negotiation, whether rank 0 came only in its last cycle."""
    tick_us = ticks.rank_0_ticks_us
    is_late: Array = np.searchsorted(tick_us, negotiated_us, "right") > np.searchsorted(
        tick_us, negotiated_us - polls.cycle_us
    )
    return is_late


def _usual_lateness(place: Array, first_us: Array, last_us: Array, transfer_us: Array) -> Array:
    """For each segment, the lateness that its place in the step shows in nearly all steps."""
    gap_us = last_us - first_us
    usual_gap_us = group_quantile(place, gap_us, 0.5)
    separation_us = group_quantile(place, last_us, LOW_QUANTILE) - group_quantile(place, first_us, HIGH_QUANTILE)
    gap_variation = group_deviation(place, gap_us) / np.maximum(usual_gap_us, 1)
    transfer_variation = group_deviation(place, transfer_us) / np.maximum(group_quantile(place, transfer_us, 0.5), 1)
    is_steady = gap_variation < np.minimum(_STEADY_SHARE, transfer_variation / 2)
    outlasts_exit = group_quantile(place, gap_us - USUAL_EXIT_SHARE * transfer_us, 0.5) > 0
    is_late = (separation_us > 0.25 * usual_gap_us) & (is_steady | outlasts_exit)
    return np.where(is_late, group_quantile(place, gap_us, HIGH_QUANTILE), 0)


def rank_delays(ticks: LateTicks, segments: Segments, polls: QueuePolls, late_us: Array) -> RankDelays:
    """Which ranks the lateness falls on. Within one segment a rank's delays overlap, so its longest counts."""
    tick_us = ticks.half_ready_us + ticks.late_us.astype(np.int64)
    inside = (tick_us > segments.begin_us[0]) & (tick_us <= segments.end_us[-1])
    ticks, tick_us = ticks[inside], tick_us[inside]
    segment = np.searchsorted(segments.end_us, tick_us)
    unseen_us, _ = polls.before(tick_us)
    delay_us = np.minimum(unseen_us - ticks.half_ready_us, np.maximum.reduceat(late_us, segments.first_row)[segment])
    chosen = (tick_us > segments.begin_us[segment]) & (delay_us > 0)
    segment, rank, group, delay_us = segment[chosen], ticks.rank[chosen], ticks.group[chosen], delay_us[chosen]

    order = np.lexsort((segment, rank, group))
    segment, rank, group, delay_us = segment[order], rank[order], group[order], delay_us[order]
    new_rank = changes(rank) | changes(group)
    new_segment = new_rank | changes(segment)
    longest_us = group_max(np.cumsum(new_segment) - 1, delay_us, int(new_segment.sum()))
    growth_us = longest_us - delay_us[new_segment]
    step = segments.step[segment]
    new_step = new_rank | changes(step)
    cell, cells = (np.cumsum(new_step) - 1)[new_segment], int(new_step.sum())
    total_us, grown_us = (np.bincount(cell, part, cells).astype(np.float64) for part in (longest_us, growth_us))
    return RankDelays(step[new_step], rank[new_step], group[new_step], total_us, grown_us)
