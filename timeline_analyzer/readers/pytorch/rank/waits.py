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

from ....recording.collectives import GOES_ON, PROBABLY_WAITS, WAITS
from ....recording.columns import Array
from ....recording.intervals import Intervals
from .collectives import Collectives
from .device import Device
from .spans import Spans

# A program that was waiting goes on within this time, or within this share of its wait.
_PROMPT_US, _PROMPT_SHARE = 2_000, 0.1


@dataclass(frozen=True)
class Waits:
    waiting: Intervals
    awaited: Intervals  # a collective was under way for which the rank then waited
    # For each collective:
    level: Array  # from GOES_ON to WAITS
    done_us: Array  # it and all before it had ended
    is_drained: Array  # the next one became ready only after that


def find_waits(collectives: Collectives, spans: Spans, device: Device) -> Waits:
    may_wait_us, is_last_bucket = _earliest_waits(collectives, spans)
    end_us = collectives.end_us
    idle_from_us, idle_until_us = _idle_around(device.busy, end_us)
    begin_us = np.maximum(idle_from_us, may_wait_us)
    wait_us = end_us - begin_us

    # Where it waits for several in one go, it goes on after the last of them.
    ends_us = np.sort(end_us)
    last_end_us = ends_us[np.searchsorted(ends_us, idle_until_us, "right") - 1]
    is_prompt = idle_until_us - last_end_us <= np.maximum(_PROMPT_US, _PROMPT_SHARE * wait_us)
    is_sure = is_prompt | collectives.is_bucket
    has_waited = (wait_us > 0) & (is_sure | ~collectives.is_asynchronous)
    level = np.select([is_last_bucket | (has_waited & is_sure), has_waited], [WAITS, PROBABLY_WAITS], GOES_ON)
    level[collectives.is_bucket & ~is_last_bucket] = GOES_ON

    done_us = np.maximum.accumulate(end_us)
    is_drained = np.append(collectives.ready_us[1:] >= done_us[:-1], True)[: len(done_us)]
    waiting, awaited = (Intervals.of(us[has_waited], end_us[has_waited]) for us in (begin_us, collectives.ready_us))
    return Waits(waiting, awaited, level, done_us, is_drained)


def with_true_ends(collectives: Collectives, spans: Spans, device: Device) -> Collectives:
    """Gloo wakes DDP first, and ends its span afterwards. On a busy host, DDP can run for a long time in between.

    So a bucket has ended when the program came out of its wait for it.
    """
    busy, end_us = device.busy, collectives.end_us.copy()
    may_wait_us, _ = _earliest_waits(collectives, spans)
    previous_us = 0
    for row in np.flatnonzero(collectives.is_bucket & (not device.is_gpu)).tolist():
        from_us = max(may_wait_us[row], previous_us)
        first, stop = np.searchsorted(busy.begin_us, [from_us, end_us[row]], "right")
        if 0 < first < stop:
            resumed_us = busy.begin_us[first:stop]
            idle_us = resumed_us - np.maximum(busy.end_us[first - 1 : stop - 1], from_us)
            if idle_us.max() > max(end_us[row] - busy.end_us[stop - 1], _PROMPT_US):
                end_us[row] = max(resumed_us[idle_us.argmax()], collectives.start_us[row])
        previous_us = end_us[row]
    return replace(collectives, end_us=end_us)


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
