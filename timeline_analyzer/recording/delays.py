"""How late each rank was in each step."""

from __future__ import annotations

from dataclasses import dataclass

from .columns import Array, Columns


@dataclass
class RankDelays(Columns):
    """Only the cells above zero are listed."""

    step: Array
    rank: Array  # counted within its group
    group: Array  # the number of ranks in that group: fewer than the job has, for a process set
    late_us: Array
    growth_us: Array  # the part that arose after its first request; 0 where that is not known
