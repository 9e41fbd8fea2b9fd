"""The length of Horovod's cycle: it polls its queue of tensors only once in each."""

from __future__ import annotations

import numpy as np

from ....recording.table import DEFAULT_CYCLE_US, Cycle
from .calls import Calls
from .cycle_period import SHORT_WAIT_US, find_cycle_period, longest_possible_cycle_us

# The default up to Horovod 0.20. Nothing longer is assumed without evidence.
_OLD_DEFAULT_US = 5_000
_SAMPLE_CALLS, _FEWEST_WAITS = 20_000, 8


def find_cycle(calls: Calls, marked_us: float | None, setting_us: float | None, settings_known: bool) -> Cycle:
    if marked_us is not None:
        return Cycle(max(marked_us, DEFAULT_CYCLE_US), "marks")
    if setting_us:
        return Cycle(max(setting_us, DEFAULT_CYCLE_US), "setting")
    calls = calls[:_SAMPLE_CALLS]
    if period_us := find_cycle_period(calls):
        return Cycle(period_us, "period")
    # A request that misses a poll by a little waits for one cycle.
    waits_us = calls.negotiated_us - calls.requested_us
    short_us = waits_us[(waits_us > SHORT_WAIT_US[0]) & (waits_us < 1.2 * _OLD_DEFAULT_US)]
    usual_us = np.quantile(short_us, 0.1) if len(short_us) >= _FEWEST_WAITS else DEFAULT_CYCLE_US
    longest_us = None if settings_known else longest_possible_cycle_us(calls)
    return Cycle(float(np.clip(usual_us, DEFAULT_CYCLE_US, _OLD_DEFAULT_US)), "default", longest_us)
