"""Estimates when each collective was ready on the last rank, where Horovod's stamps hide that.

What matters most is the last tensor of each segment. Take a backward pass with 22 gradients, on a slow link:

    poll at (ms)      100   113   156   333
    tensors so far      2     4    10    22

The last tensor came between 156 and 333 ms. The first ten came 7 ms apart, so the estimate is 156 + 12 * 7 = 240 ms.
Other steps narrow the interval: if one of them had all 22 after 260 ms, this one is taken to have had them too.
"""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from ....recording.columns import Array, changes
from ....recording.grouped import group_count, group_max, group_quantile, running_max, running_sum
from ....recording.segments import Segments
from ....recording.table import DEFAULT_CYCLE_US, LATEST_POLL_CYCLES, LONG_CYCLE_US
from .calls import Calls
from .queue_polls import SAME_POLL_US, QueuePolls
from .waits import STATISTICS_BYTES

# Other steps bound a time by these quantiles, not by their extremes: a few steps are always odd.
LOW_QUANTILE, HIGH_QUANTILE = 0.2, 0.8
# Horovod needs about this long to write one tensor's events, so a large fused group can seem to wait.
# A wait is sure only from a millisecond.
_EVENT_US, _REAL_WAIT_US = 10, 1_000
# The least time that a program needs from the end of one call to the next.
_TURNAROUND_US = 200
# A call was seen at the first poll after a wait if the poll before that came no later than this after the wait.
_FIRST_POLL_US = 2_000
# A backward pass takes about twice as long as its forward pass.
_BACKWARD_FACTOR = 2
# A long cycle puts ranks up to a poll apart by itself. From this many cycles, one of them is late.
_CYCLES_OF_A_LATE_RANK = 2
# A metric is a few numbers. A batch norm has some for each of its channels.
_METRIC_BYTES = 64


class Readiness(Struct, frozen=True):
    """A value for each call."""

    ready_at_us: Array
    earliest_at_us: Array
    latest_at_us: Array
    noticed_at_us: Array
    spread_us: Array  # how much earlier the first rank is proved to have been
    was_blocked: Array  # it became ready while Horovod ran the collective before it


def estimate_readiness(calls: Calls, segments: Segments, polls: QueuePolls) -> Readiness:
    segment = segments.of_row
    begin_us = segments.begin_us[segment]
    seen_us = np.maximum(polls.at_us[polls.of_collective], begin_us)
    unseen_us, was_blocked = polls.before(seen_us)
    was_blocked &= unseen_us >= begin_us
    # A poll from before the segment says nothing. Its first poll then came with the cycle's usual delay.
    is_stale = (unseen_us < begin_us) & (seen_us - begin_us > LATEST_POLL_CYCLES * polls.cycle_us)
    unseen_us = np.maximum(np.where(is_stale, seen_us - round(polls.cycle_us), unseen_us), begin_us)

    # The first rank's requests are often plain to see, since the link is idle while it waits for the others.
    lead_us = running_max(segment, np.maximum(unseen_us - np.maximum(calls.requested_us, begin_us), 0))
    missed_a_poll = _missed_a_poll(calls, polls, begin_us, seen_us, lead_us) & ~was_blocked
    after_us = np.where(missed_a_poll, np.maximum(calls.last_requested_us - round(polls.cycle_us), begin_us), unseen_us)
    before_us = np.where(missed_a_poll, calls.last_requested_us, seen_us)
    ready_us, earliest_us, latest_us = _by_pace(calls, segments, polls, after_us, before_us)
    latest_us = np.where(missed_a_poll, seen_us, latest_us)
    first_unseen_us, first_was_blocked = polls.before(calls.last_requested_us)
    by_first_rank_us = calls.last_requested_us + lead_us
    came_earlier = calls.last_requested_us <= unseen_us + SAME_POLL_US
    ready_us = np.where(came_earlier & was_blocked & ~first_was_blocked, by_first_rank_us, ready_us)
    # A tensor that only the first rank had at one poll came just after that poll on the other ranks.
    ready_us = np.where(came_earlier, np.minimum(ready_us, by_first_rank_us + DEFAULT_CYCLE_US), ready_us)
    ready_us = np.clip(ready_us, after_us, before_us)
    # A late rank can hold up Horovod's exchange. The others' requests are then stamped only with its own.
    previous_poll_us = np.append(0, calls.negotiated_us[:-1])
    may_be_held = (polls.cycle_us < LONG_CYCLE_US) | (lead_us > _CYCLES_OF_A_LATE_RANK * polls.cycle_us)
    was_held = may_be_held & (np.abs(calls.last_requested_us - previous_poll_us) < SAME_POLL_US)
    first_ready_us = np.where(was_held, begin_us, np.maximum(first_unseen_us + polls.cycle_us / 2, begin_us))
    spread_us = np.clip(ready_us - first_ready_us, 0, lead_us)

    # Where Horovod waited for rank 0's device, the device set the time, and no other rank's host was in the way.
    wait_us = np.where(calls.queued, calls.data_ready_us - calls.begin_us, 0)
    surely_waited = wait_us > _REAL_WAIT_US
    spread_us = np.clip(ready_us - np.maximum.accumulate(calls.data_ready_us * surely_waited), 0, spread_us)
    waited = surely_waited | (wait_us > SAME_POLL_US + _EVENT_US * calls.tensors) & ~was_blocked
    device_us = np.maximum.accumulate(calls.data_ready_us * waited)
    ready_us = np.maximum(ready_us.astype(np.int64), device_us)
    return Readiness(
        ready_at_us=ready_us,
        earliest_at_us=np.clip(earliest_us.astype(np.int64), device_us, ready_us),
        latest_at_us=np.maximum(latest_us.astype(np.int64), ready_us),
        noticed_at_us=np.maximum(seen_us, device_us),
        spread_us=spread_us.astype(np.float32),
        was_blocked=was_blocked & ~waited,
    )


def _missed_a_poll(calls: Calls, polls: QueuePolls, begin_us: Array, seen_us: Array, lead_us: Array) -> Array:
    """The calls that began one poll after they were asked for, although no rank is shown to be late.

    Each rank sleeps by its own clock, polls its queue, and then waits for the others. So their polls lie apart.
    Under a cycle of 100 ms, rank 1 may poll at 40 and 140 ms, and rank 0 at 100 and 200 ms.
    A tensor that both have at 70 ms is then asked for at 100 ms, and begins at 200 ms.
    """
    if polls.cycle_us < LONG_CYCLE_US:
        return np.zeros(len(calls), bool)
    waited_us = seen_us - calls.last_requested_us
    is_next_poll = (waited_us > SAME_POLL_US) & (waited_us < LATEST_POLL_CYCLES * polls.cycle_us)
    missed: Array = is_next_poll & (calls.last_requested_us > begin_us) & (lead_us < polls.cycle_us / 2)
    return missed


def _by_pace(
    calls: Calls, segments: Segments, polls: QueuePolls, unseen_us: Array, seen_us: Array
) -> tuple[Array, Array, Array]:
    """For each call: the best estimate of its time, the earliest and the latest."""
    segment, first, last = segments.of_row, segments.first_row, segments.last_row
    starts_poll = changes(polls.of_collective) | changes(segment)
    poll_first = np.flatnonzero(starts_poll)[np.cumsum(starts_poll) - 1]
    poll_last = np.flatnonzero(np.append(starts_poll[1:], True))[np.cumsum(starts_poll) - 1]
    tensors_so_far = running_sum(segment, calls.tensors)[poll_last]
    low_us, high_us = _last_tensor_bounds(segments, polls, unseen_us, seen_us)

    # The pace of the tensors before the last poll says when the last one came.
    previous = np.maximum(poll_first[last] - 1, first)
    counted = tensors_so_far[previous] - tensors_so_far[first]
    spacing_us = (seen_us[previous] - seen_us[first]) / np.maximum(counted, 1)
    paced_us = seen_us[previous] + spacing_us * (tensors_so_far[last] - tensors_so_far[previous])
    longest_us = seen_us[first] + _BACKWARD_FACTOR * (seen_us[first] - segments.begin_us)
    middle_us = (low_us + np.clip(longest_us, low_us, high_us)) / 2
    is_wide = high_us - low_us > np.minimum(spacing_us, LONG_CYCLE_US)
    paced_us = np.clip(paced_us, low_us, high_us)
    if polls.cycle_us >= LONG_CYCLE_US:
        paced_us = (paced_us + middle_us) / 2  # a few polls give only a rough pace
    last_us = np.where((counted > 0) & is_wide, paced_us, middle_us)
    follows_call = _follows_call(calls, segments, unseen_us)
    next_call_us = _soon_after(segments.begin_us, high_us)
    if polls.cycle_us >= LONG_CYCLE_US:
        after_a_layer_us = segments.begin_us + _layer_us(calls, segments, last_us - segments.begin_us)
        next_call_us = np.maximum(next_call_us, np.minimum(after_a_layer_us, middle_us))
    last_us = np.where(follows_call, next_call_us, last_us)

    # The other tensors lie evenly between the first and the last.
    first_us = np.minimum((unseen_us[first] + seen_us[first]) / 2, last_us)
    later_tensors = (tensors_so_far[last] - tensors_so_far[first])[segment]
    progress = np.where(later_tensors > 0, (tensors_so_far - tensors_so_far[first][segment]), 1)
    progress = progress / np.maximum(later_tensors, 1)
    ready_us = np.clip(first_us[segment] + progress * (last_us - first_us)[segment], unseen_us, seen_us)
    is_last_poll = poll_last == last[segment]
    return (
        ready_us,
        np.where(is_last_poll, low_us[segment], unseen_us),
        np.where(is_last_poll, high_us[segment], seen_us),
    )


def _last_tensor_bounds(segments: Segments, polls: QueuePolls, unseen_us: Array, seen_us: Array) -> tuple[Array, Array]:
    """For each segment, the interval that holds its last tensor's time, as its own polls and other steps bound it."""
    unseen_last_us, seen_last_us = unseen_us[segments.last_row], seen_us[segments.last_row]
    # Counting from the segment's first poll leaves out what varies in the input and the forward pass.
    origin_us = seen_us[segments.first_row] if polls.cycle_us < LONG_CYCLE_US else segments.begin_us
    not_before_us = origin_us + group_quantile(segments.place, unseen_last_us - origin_us, HIGH_QUANTILE)
    not_after_us = origin_us + group_quantile(segments.place, seen_last_us - origin_us, LOW_QUANTILE)
    if polls.cycle_us >= LONG_CYCLE_US:
        # Bounds that cross show that the steps differ by more than they can tell about each other.
        crossed = not_before_us > not_after_us - polls.cycle_us / 10
        not_before_us = np.where(crossed, unseen_last_us, not_before_us)
        not_after_us = np.where(crossed, seen_last_us, not_after_us)
    low_us = np.clip(np.minimum(not_before_us, not_after_us), unseen_last_us, seen_last_us)
    high_us = np.clip(np.maximum(not_before_us, not_after_us), unseen_last_us, seen_last_us)
    return low_us, high_us


def _follows_call(calls: Calls, segments: Segments, unseen_us: Array) -> Array:
    """The segments that are one of several blocking calls in a row, each seen at the first poll after the last."""
    is_one_call = (segments.first_row == segments.last_row) & (calls.tensors[segments.last_row] == 1)
    at_first_poll = is_one_call & (unseen_us[segments.last_row] - segments.begin_us < _FIRST_POLL_US)
    in_row: Array = at_first_poll & (np.append(False, is_one_call[:-1]) | np.append(at_first_poll[1:], False))
    return in_row


def _layer_us(calls: Calls, segments: Segments, length_us: Array) -> Array:
    """For a segment that ends with a batch norm's statistics, the likely time of the layer before it. Else 0.

    A long cycle hides the forward pass between such calls. The step's longest segment is the backward pass.
    If that takes 160 ms, the forward pass is taken to need 80 ms. Each of 8 calls then follows a layer of 10 ms.
    """
    step, size = segments.step, np.add.reduceat(calls.bytes, segments.first_row)
    is_before_gradients = running_sum(step, size > STATISTICS_BYTES) == 0
    is_statistics = is_before_gradients & (size > _METRIC_BYTES)
    backward_us = group_max(step, length_us, int(step[-1]) + 1)[step]
    layer_us: Array = is_statistics * backward_us / _BACKWARD_FACTOR / np.maximum(group_count(step, is_statistics), 1)
    return layer_us


def _soon_after(begin_us: Array, seen_us: Array) -> Array:
    """Between such calls a program spends anything from microseconds up, so the middle of the logarithms is taken."""
    length_us = seen_us - begin_us
    middle_us: Array = begin_us + np.sqrt(np.minimum(length_us, _TURNAROUND_US) * length_us)
    return middle_us
