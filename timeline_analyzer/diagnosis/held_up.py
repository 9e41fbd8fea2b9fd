"""Ranks behind a slow link leave a transfer after rank 0. In rank 0's view they then seem to come late to the next."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..host_state.slow_paths import SlowPaths
from ..recording.collectives import PROBABLY_GOES_ON, PROBABLY_WAITS
from ..recording.columns import Array
from ..recording.grouped import group_max
from ..recording.table import StepTable

# A rank's delay is taken against a usual rank, and the latest rank's lateness against the first.
_SLACK = 1.2
# Ranks ask at once if they are less far apart than this share of the silence before.
_AT_ONCE_SHARE = 0.1


def with_ranks_held_up(table: StepTable, paths: SlowPaths, host_of_rank: Mapping[int, str]) -> StepTable:
    """Gives the link as much of the lateness as its slow paths were busy beyond rank 0's own transfers.

    Say that they are busy for 500 ms in a step, rank 0's transfers take 300 ms, and the last rank is 350 ms late.
    Then 200 ms of that are the link's, and the rank is really late by 150 ms.
    """
    # On a GPU's stream, a transfer does not hold up the next request.
    if table.last_rank is None or not table.collectives.on_cpu.any():
        return table
    unseen_ms = (paths.busy_share or 1) * table.mean_ms - table.transfers_ms
    if paths.busy_share:
        table = _with_blocking_calls(table, unseen_ms)
    late_ms = unseen_ms
    if table.rank_delays and paths.busy_share and host_of_rank:
        late_ms = min(unseen_ms, _SLACK * _longest_delay_ms(table, paths.ends, host_of_rank))
    table = _with_less_lateness(table, late_ms)
    return _with_held_polls(table, unseen_ms) if paths.busy_share else table


def _with_less_lateness(table: StepTable, unseen_ms: float) -> StepTable:
    last_rank, segments = table.last_rank, table.segments()
    assert last_rank
    room_us = np.maximum(1e3 * unseen_ms * _share_sent_before(table, segments.of_row) - last_rank.held_up_us, 0)
    moved_us = np.minimum(last_rank.late_us, room_us * ~last_rank.computes_longer).astype(np.float32)
    late_us = last_rank.late_us - moved_us
    last_rank = replace(
        last_rank,
        late_us=late_us,
        least_late_us=np.minimum(last_rank.least_late_us, late_us),
        held_up_us=last_rank.held_up_us + moved_us,
    )

    delays = table.rank_delays
    if delays:
        # A usual rank may be held up too. So the delays shrink only until the longest is the lateness that is left.
        left_us = np.bincount(segments.step, np.maximum.reduceat(late_us, segments.first_row), len(table.steps))
        excess_us = np.maximum(group_max(delays.step, delays.late_us, len(table.steps)) - left_us, 0)
        delays = replace(delays, late_us=delays.late_us - excess_us[delays.step])
        delays = delays[delays.late_us > 0]
    return replace(table, last_rank=last_rank, rank_delays=delays)


def _with_held_polls(table: StepTable, unseen_ms: float) -> StepTable:
    """A silence after a transfer may be compute, or a poll that waits for the ranks that are still in the transfer.

    Ranks that leave apart and then compute also ask apart. So the poll has waited if all ranks ask at once,
    and the slow paths were busy for long enough to fill the silence. It cannot wait for longer than the transfer took.
    """
    rows, last_rank, segments = table.collectives, table.last_rank, table.segments()
    assert last_rank
    next_request_at_us = np.minimum.accumulate(rows.requested_at_us[::-1])[::-1]
    silence_us = np.append(0, next_request_at_us[1:] - rows.end_at_us[:-1]).clip(0)
    burst = np.cumsum(silence_us > 0)
    unseen_us = 1e3 * unseen_ms * _share_sent_before(table, burst)
    longest_us = np.minimum(_SLACK * unseen_us, np.roll(np.bincount(burst, rows.link_us), 1)[burst])
    is_held = (silence_us <= longest_us) & (last_rank.most_late_us < _AT_ONCE_SHARE * silence_us)
    held_us = np.maximum(silence_us - rows.drain_us, 0) * is_held
    held_us = np.maximum(held_us, held_us[segments.first_row][segments.of_row])
    held_up_us = np.maximum(last_rank.held_up_us, held_us).astype(np.float32)
    return replace(table, last_rank=replace(last_rank, held_up_us=held_up_us))


def _with_blocking_calls(table: StepTable, unseen_ms: float) -> StepTable:
    """Short pauses between single tensors may be compute, or a wait for ranks that are still in the call before.

    They are that wait, if the slow paths were busy for long enough to fill them.
    """
    rows, last_rank = table.collectives, table.last_rank
    assert last_rank
    pause_us = np.append(rows.ready_at_us[1:] - rows.end_at_us[:-1], 0).clip(0).astype(np.float32)
    blocks = (rows.waits == PROBABLY_GOES_ON) & (rows.tensors == 1) & (pause_us <= rows.link_us)
    if not blocks.any() or table.per_step_ms(pause_us[blocks]) > unseen_ms:
        return table
    rows = replace(rows, waits=np.where(blocks, np.uint8(PROBABLY_WAITS), rows.waits))
    held_up_us = np.maximum(last_rank.held_up_us, np.roll(pause_us * blocks, 1))
    return replace(table, collectives=rows, last_rank=replace(last_rank, held_up_us=held_up_us))


def _share_sent_before(table: StepTable, part: Array) -> Array:
    """`part` numbers runs of collectives. Each gets the share of a step's bytes that the run before its own sent."""
    rows = table.collectives
    sent = np.bincount(part, rows.bytes if rows.bytes.any() else rows.link_us)
    share: Array = np.roll(sent, 1)[part] / max(sent.sum() / len(table.steps), 1)
    return share


def _longest_delay_ms(table: StepTable, hosts: set[str], host_of_rank: Mapping[int, str]) -> float:
    """Of the ranks on these hosts. No rank is held up for longer than those at the slow paths' ends."""
    assert table.rank_delays
    totals_us = np.bincount(table.rank_delays.rank, table.rank_delays.late_us)
    own = [rank for rank, host in host_of_rank.items() if host in hosts and rank < len(totals_us)]
    return table.per_step_ms(totals_us[own].max(initial=0))
