"""Ranks behind a slow link leave a transfer after rank 0. In rank 0's view they then seem to come late to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..host_state.slow_paths import SlowPaths
from ..recording.table import StepTable

# The polls of the connections are a sample, and miss the round trips between a transfer's messages.
_SLACK = 1.2


def with_ranks_held_up(table: StepTable, paths: SlowPaths, host_of_rank: Mapping[int, str]) -> StepTable:
    """Gives the link as much of the lateness as its slow paths were busy beyond rank 0's own transfers.

    Say that they are busy for 500 ms in a step, rank 0's transfers take 300 ms, and the last rank is 350 ms late.
    Then 200 ms of that are the link's, and the rank is really late by 150 ms.
    """
    last_rank, rows = table.last_rank, table.collectives
    if last_rank is None or not rows.on_cpu.any():  # on a GPU's stream, a transfer does not hold up the next request
        return table
    unseen_ms = _SLACK * (paths.busy_share or 1) * table.mean_ms - table.transfers_ms
    if table.rank_delays and paths.busy_share and host_of_rank:
        unseen_ms = min(unseen_ms, _SLACK * _longest_delay_ms(table, paths.ends, host_of_rank))

    segments = table.segments()
    sent = np.bincount(segments.of_row, rows.bytes if rows.bytes.any() else rows.link_us)
    share_before = np.roll(sent, 1) / max(sent.sum() / len(table.steps), 1)
    room_us = np.maximum(1e3 * unseen_ms * share_before[segments.of_row] - last_rank.held_up_us, 0)
    moved_us = np.minimum(last_rank.late_us, room_us).astype(np.float32)
    late_us = last_rank.late_us - moved_us
    last_rank = replace(
        last_rank,
        late_us=late_us,
        least_late_us=np.minimum(last_rank.least_late_us, late_us),
        held_up_us=last_rank.held_up_us + moved_us,
    )

    delays = table.rank_delays
    if delays:
        in_steps_us = np.bincount(segments.step, np.maximum.reduceat(moved_us, segments.first_row), len(table.steps))
        delays = replace(delays, late_us=delays.late_us - in_steps_us[delays.step])
        delays = delays[delays.late_us > 0]
    return replace(table, last_rank=last_rank, rank_delays=delays)


def _longest_delay_ms(table: StepTable, hosts: set[str], host_of_rank: Mapping[int, str]) -> float:
    """Of the ranks on these hosts. No rank is held up for longer than those at the slow paths' ends."""
    assert table.rank_delays
    totals_us = np.bincount(table.rank_delays.rank, table.rank_delays.late_us)
    own = [rank for rank, host in host_of_rank.items() if host in hosts and rank < len(totals_us)]
    return table.per_step_ms(totals_us[own].max(initial=0))
