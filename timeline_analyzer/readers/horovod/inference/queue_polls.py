"""What Horovod's stamps say about the true times.

Horovod stamps a request when it polls its queue, not when the program makes it.
It polls once a cycle, but not while it runs a collective itself. So each stamp stands for an interval.
"""

from __future__ import annotations

import numpy as np

from ....recording.columns import Array
from ....recording.table import DEFAULT_CYCLE_US, LATEST_POLL_CYCLES
from ..decoding.collectives import Collectives

# Ranks leave a CPU collective at different times, and the next poll waits for the last of them.
# That takes up to this share of the collective, which is the last of the two phases of a ring of two.
USUAL_EXIT_SHARE = 0.5

# The stamps of one poll lie this close together.
SAME_POLL_US = 100


class QueuePolls:
    """The polls that started collectives. One poll starts all that is ready."""

    def __init__(self, collectives: Collectives, cycle_us: float) -> None:
        self.cycle_us = cycle_us
        is_first = np.append(True, collectives.negotiated_us[1:] > collectives.begin_us[:-1])
        first = np.flatnonzero(is_first)
        self.of_collective: Array = np.cumsum(is_first, dtype=np.int32) - 1
        self.at_us: Array = np.maximum.reduceat(collectives.negotiated_us, first)
        self.free_at_us: Array = np.maximum.accumulate(np.maximum.reduceat(collectives.blocked_until_us, first))
        self.cpu_transfer_us: Array = np.add.reduceat(collectives.host_stage_us, first)

    def _last_finished(self, times_us: Array) -> Array:
        return np.searchsorted(self.free_at_us, times_us, "right") - 1

    def cpu_transfer_before_us(self, times_us: Array) -> Array:
        """The length of the CPU transfers of the last poll whose work was done by each time."""
        poll = self._last_finished(times_us)
        return np.where(poll >= 0, self.cpu_transfer_us[poll], 0)

    def before(self, stamps_us: Array) -> tuple[Array, Array]:
        """For each stamp, the poll before it, which saw nothing yet; and whether work had blocked the loop since."""
        poll = self._last_finished(stamps_us)
        since_free_us = stamps_us - self.free_at_us[poll]
        limit_us = USUAL_EXIT_SHARE * self.cpu_transfer_us[poll] + DEFAULT_CYCLE_US
        one_cycle_ago_us = stamps_us - round(self.cycle_us)
        outlasted_cycle = self.free_at_us[poll] - self.at_us[poll] > self.cycle_us
        blocked = (poll >= 0) & (since_free_us <= limit_us) & outlasted_cycle
        is_next_poll = (poll >= 0) & (stamps_us - self.at_us[poll] < LATEST_POLL_CYCLES * self.cycle_us)
        previous_us = np.where(is_next_poll, np.minimum(self.at_us[poll], one_cycle_ago_us), one_cycle_ago_us)
        return np.where(blocked, self.at_us[poll], previous_us), blocked
