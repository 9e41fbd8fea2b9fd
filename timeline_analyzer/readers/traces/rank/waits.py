"""When one rank stood still for its collectives.

A rank waits for a collective if its device is idle when that collective ends:

    device       |## backward ##|               |# update #|
    collective              [      allreduce    ]
    waiting                     |---------------|

That holds for a blocking call, for DDP's buckets and for FSDP's prefetch alike. No list of such cases is needed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ....recording.collective_kinds import SENDRECV
from ....recording.collectives import GOES_ON, PROBABLY_WAITS, WAITS
from ....recording.columns import Array
from ....recording.intervals import Intervals
from .collectives import Collectives
from .device import Device
from .spans import Spans, as_intervals

# A program that was waiting goes on within this time, or within this share of its wait.
_PROMPT_US, _PROMPT_SHARE = 2_000, 0.1
# A kernel that follows a wait can be stamped this long before that wait's end.
_EARLY_START_US = 1_000


@dataclass(frozen=True)
class Waits:
    waiting: Intervals
    # For each collective:
    level: Array  # from GOES_ON to WAITS
    is_drained: Array  # the next one became ready only after it and all before it had ended


def find_waits(collectives: Collectives, spans: Spans, device: Device) -> Waits:
    may_wait_us, is_last_bucket = _earliest_waits(collectives, spans)
    # Gloo ends the span of a send or a receive only when the program's wait for it ends.
    is_transfer = collectives.operation == SENDRECV
    is_stated = (collectives.is_blocking | is_transfer | _ends_in_a_wait(collectives.end_us, spans)) & (
        not device.is_gpu
    )
    return waits_of(collectives, device.busy, may_wait_us, is_last_bucket, is_stated)


def waits_of(
    collectives: Collectives,
    busy: Intervals,
    may_wait_us: Array,
    is_last_bucket: Array | np.bool_ = np.False_,
    is_stated: Array | np.bool_ = np.False_,
) -> Waits:
    """No wait for a collective begins before `may_wait_us`. `is_stated`: the trace itself shows that wait."""
    end_us = collectives.end_us
    idle_from_us, idle_until_us = _idle_around(busy, end_us)
    begin_us = np.maximum(idle_from_us, may_wait_us)
    wait_us = end_us - begin_us

    # Where it waits for several in one go, it goes on after the last of them.
    ends_us = np.sort(end_us)
    last_end_us = ends_us[np.searchsorted(ends_us, idle_until_us, "right") - 1]
    is_prompt = idle_until_us - last_end_us <= np.maximum(_PROMPT_US, _PROMPT_SHARE * wait_us)
    is_transfer = collectives.operation == SENDRECV
    is_sure = is_prompt | collectives.is_bucket | is_stated
    has_waited = (wait_us > 0) & (is_sure | ~collectives.is_asynchronous)
    waiting = Intervals.of(begin_us[has_waited], end_us[has_waited])

    is_own_wait = has_waited & ~_is_covered(np.where(has_waited, begin_us, end_us), end_us)
    is_needed = is_last_bucket | is_stated | (is_transfer & ~collectives.is_send) | (is_own_wait & is_sure)
    level = np.select([is_needed, is_own_wait], [WAITS, PROBABLY_WAITS], GOES_ON)
    level[collectives.is_bucket & ~is_last_bucket] = GOES_ON
    is_drained = np.append(collectives.ready_us[1:] >= np.maximum.accumulate(end_us)[:-1], True)[: len(end_us)]
    return Waits(waiting, level, is_drained)


def _ends_in_a_wait(end_us: Array, spans: Spans) -> Array:
    """A functional collective is awaited by an operator of its own. Its span can end just after that."""
    waits = as_intervals(spans.named["wait"])
    is_near: Array = waits.within(end_us - _PROMPT_US, end_us + _PROMPT_US) > 0
    return is_near


def _is_covered(begin_us: Array, end_us: Array) -> Array:
    """A collective can end while the rank waits for another one. Then nothing shows that it was needed."""
    order = np.argsort(end_us, kind="stable")
    earliest_begin_us = np.append(np.minimum.accumulate(begin_us[order][::-1])[::-1], np.iinfo(np.int64).max)
    is_covered: Array = earliest_begin_us[np.searchsorted(end_us[order], end_us, "right")] <= begin_us
    return is_covered


def with_true_ends(collectives: Collectives, spans: Spans, device: Device) -> Collectives:
    """Gloo wakes DDP first, and ends its span afterwards. On a busy host, DDP can run for a long time in between.

    So a bucket has ended when the program came out of its wait for it. So has a blocking call.
    """
    if device.is_gpu:
        return replace(collectives, end_us=_before_early_kernels(collectives, device.busy))
    busy, end_us = device.busy, collectives.end_us.copy()
    may_wait_us, _ = _earliest_waits(collectives, spans)
    previous_us = 0
    for row in np.flatnonzero(collectives.is_bucket | collectives.is_blocking).tolist():
        from_us = max(may_wait_us[row], previous_us)
        first, stop = np.searchsorted(busy.begin_us, [from_us, end_us[row]], "right")
        if 0 < first < stop:
            resumed_us = busy.begin_us[first:stop]
            idle_us = resumed_us - np.maximum(busy.end_us[first - 1 : stop - 1], from_us)
            if idle_us.max() > max(end_us[row] - busy.end_us[stop - 1], _PROMPT_US):
                end_us[row] = max(resumed_us[idle_us.argmax()], collectives.start_us[row])
        previous_us = end_us[row]
    return replace(collectives, end_us=end_us)


def _before_early_kernels(collectives: Collectives, busy: Intervals) -> Array:
    """A dependent kernel may be launched before the one ahead of it has ended. The wait has then ended with that."""
    if not len(busy):
        return collectives.end_us
    latest = np.maximum(np.searchsorted(busy.begin_us, collectives.end_us) - 1, 0)
    resumed_us, idle_from_us = busy.begin_us[latest], np.append(0, busy.end_us)[latest]
    early_us = collectives.end_us - resumed_us
    waited_us = resumed_us - np.maximum(idle_from_us, collectives.start_us)
    is_early = (early_us > 0) & (early_us <= np.minimum(_EARLY_START_US, _PROMPT_SHARE * waited_us))
    return np.where(is_early, resumed_us, collectives.end_us)


def _earliest_waits(collectives: Collectives, spans: Spans) -> tuple[Array, Array]:
    """DDP waits for its buckets only when it has sent the last one. Also returns which those last ones are."""
    may_wait_us, is_last = collectives.ready_us.copy(), np.zeros(len(collectives), bool)
    buckets = np.flatnonzero(collectives.is_bucket)
    if len(buckets):
        borders_us = sorted(span.begin_us for meaning in ("forward", "optimizer") for span in spans.named[meaning])
        backward_pass = np.maximum.accumulate(np.searchsorted(borders_us, collectives.called_us[buckets]))
        last = buckets[np.searchsorted(backward_pass, backward_pass, "right") - 1]
        may_wait_us[buckets], is_last[last] = collectives.ready_us[last], True
    return may_wait_us, is_last


def _idle_around(busy: Intervals, times_us: Array) -> tuple[Array, Array]:
    """The idle stretch around each time. If the device was busy then, the stretch begins after that time."""
    following = np.searchsorted(busy.begin_us, times_us)
    idle_until_us = np.append(busy.begin_us, times_us.max(initial=0))[following]
    return np.append(0, busy.end_us)[following], idle_until_us
