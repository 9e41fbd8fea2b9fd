"""What a source with one rank's view can infer of whichever rank came last to each collective."""

from __future__ import annotations

from dataclasses import dataclass

from .columns import Array, Columns


@dataclass
class LastRank(Columns):
    """A row for each collective. The durations are parts of the time since the program last waited for one."""

    # The collective's `ready_at_us` is the best estimate. This interval holds that moment, where it was hidden.
    earliest_ready_at_us: Array
    latest_ready_at_us: Array

    late_us: Array  # it needed this much longer than a usual rank: the best estimate
    least_late_us: Array  # the part that is proved to be so
    computes_longer: Array  # it is later than any link can explain, however slow
    most_late_us: Array  # how much later it was ready than the first rank, where the cause may be unknown
    held_up_us: Array  # it was ready this much later because earlier transfers held it up
