"""What each rank did before and beside each of its collectives."""

from __future__ import annotations

from dataclasses import dataclass

from .columns import Array, Columns

# In place of a rank's number: whichever rank came last. A source with one rank's view infers only that one.
LAST_RANK = -1


@dataclass
class Operations(Columns):
    """A row for each rank in each collective. A rank's rows follow each other, in the order of the collectives.

    The durations are parts of the time since the rank last waited for a collective.
    """

    collective: Array  # an index into the table's collectives
    rank: Array

    ready_at_us: Array  # the rank had its last tensor: the best estimate
    earliest_ready_at_us: Array  # the interval that holds that moment, where it was hidden
    latest_ready_at_us: Array

    late_us: Array  # it needed this much longer than a usual rank: the best estimate
    least_late_us: Array  # the part that is proved to be so
    most_late_us: Array  # how much later it was ready than the first rank, where the cause may be unknown
    held_up_us: Array  # it was ready this much later because earlier transfers held it up
    least_held_up_us: Array

    # These are 0 where the source does not show the rank's own work.
    hidden_us: Array  # the transfers that held it up also ran for this long behind its compute
    input_us: Array  # it waited this long for its input, and so did a usual rank
    launch_us: Array  # its GPU waited this long for the CPU to launch a kernel, and so did a usual rank's
    overlap_us: Array  # after it was ready, it computed on for this long while the collective ran
    late_overlap_us: Array  # of that, what a usual rank would not have needed
