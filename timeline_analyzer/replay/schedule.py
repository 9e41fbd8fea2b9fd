"""Runs a rank's collectives one after the other, and says when they end."""

from __future__ import annotations

import numpy as np

from ..recording.columns import Array
from ..recording.graph import Graph


def leg_times_us(graph: Graph, ready_us: Array, work_us: Array, last_share: Array) -> tuple[Array, Array]:
    """When each leg's transfers end, and for how long they keep the link busy.

    From the last time that the link stood idle, it works without a break.
    So a leg ends at the latest of these times: a collective's ready time, plus all work from there on.

        ready at    100   120   200
        work         50    40    10
        work left   100    50    10
        sum         200   170   210   The leg takes 210.

    Of a fused collective, only `last_share` must wait for its last tensor. On an idle link the rest goes ahead.
    """
    work_so_far_us = np.cumsum(work_us, dtype=np.float64)
    latest_start_us = np.maximum.reduceat(ready_us + last_share * work_us - work_so_far_us, graph.first_row)
    until_end_us = work_so_far_us[graph.last_row]
    return latest_start_us + until_end_us, np.diff(until_end_us, prepend=0)


def wait_for_cycle(graph: Graph, ready_us: Array, work_us: Array, cycle_us: float) -> Array:
    """How long each collective waits for the next poll, if the polls are `cycle_us` apart.

    The cycle runs on while the previous leg's last collective does. With a cycle of 50 and 4 of such work,
    the polls come at 46, 96 and so on. A collective that is ready at 60 waits for 36.
    """
    previous_work_us = np.roll(work_us[graph.last_row], 1)
    head_start_us = np.where(previous_work_us < cycle_us, previous_work_us, 0)[graph.of_row]
    wait_us: Array = -(ready_us + head_start_us) % cycle_us
    return wait_us
