"""The reference rank's collectives as all ranks saw them, on one clock, and cut into steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import SENDRECV
from ....recording.collectives import GOES_ON, WAITS
from ....recording.columns import Array, Columns
from .matching import Match

_NEVER = np.iinfo(np.int64).max


@dataclass
class Joint(Columns):
    """A row for each collective, in the order in which the last rank reached them."""

    source: Array  # its row among the reference's collectives
    step: Array  # an index into the reference's marks
    first_ready_us: Array
    ready_us: Array
    start_us: Array
    end_us: Array
    last_rank: Array  # an index into the matches
    all_were_ready: Array
    waits: Array


def join(matches: list[Match]) -> Joint:
    reference = matches[0].rank
    count = len(reference.collectives)
    first_ready_us, seen = np.full(count, _NEVER), np.zeros(count, np.int32)
    ready_us, start_us, end_us = (np.full(count, -_NEVER) for _ in range(3))
    last_rank, level, is_drained = np.zeros(count, np.int32), np.full(count, GOES_ON), np.ones(count, bool)
    for index, match in enumerate(matches):
        rows = np.flatnonzero(match.row >= 0)
        own, waits = match.rank.collectives[match.row[rows]], match.rank.waits
        own_ready_us = own.ready_us + match.offset_us
        last_rank[rows[own_ready_us > ready_us[rows]]] = index
        np.minimum.at(first_ready_us, rows, own_ready_us)
        np.maximum.at(ready_us, rows, own_ready_us)
        np.maximum.at(start_us, rows, own.start_us + match.offset_us)
        np.maximum.at(end_us, rows, own.end_us + match.offset_us)
        np.maximum.at(level, rows, waits.level[match.row[rows]])
        is_drained[rows] &= waits.is_drained[match.row[rows]]
        seen[rows] += 1

    ranks, operation = reference.collectives.ranks, reference.collectives.operation
    # With no sign of the job's size, the traces are taken to be those of all its ranks.
    all_were_ready = (seen >= np.where(ranks > 0, ranks, max(len(matches), 2))) & (operation != SENDRECV)
    joint = Joint(
        source=np.arange(count),
        step=reference.step,
        first_ready_us=first_ready_us,
        ready_us=ready_us,
        start_us=start_us,
        end_us=end_us,
        last_rank=last_rank,
        all_were_ready=all_were_ready,
        waits=np.where(is_drained, level, GOES_ON).astype(np.int8),
    )[reference.step >= 0]
    return _cut_into_steps(joint[np.argsort(joint.ready_us, kind="stable")])


def _cut_into_steps(joint: Joint) -> Joint:
    """A step ends with the last collective that it waits for. What it sends after that belongs to the next step."""
    step = np.maximum.accumulate(joint.step)
    steps = np.unique(step)
    last = np.searchsorted(step, steps, "right") - 1
    last_waiting = np.maximum.accumulate(np.where(joint.waits > GOES_ON, np.arange(len(joint)), -1))[last]
    ends = np.where((last_waiting >= 0) & (step[last_waiting] == steps), last_waiting, last)
    joint.waits[ends] = WAITS
    joint = joint[: ends.max(initial=-1) + 1]
    joint.step = steps[np.searchsorted(ends, np.arange(len(joint)))]
    return joint
