"""What each rank did between its last wait and each of its collectives, and how that compares with a usual rank."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.collectives import PROBABLY_WAITS, Collectives
from ....recording.columns import Array, Columns, GrowingTable
from ....recording.graph import Graph
from ....recording.intervals import Intervals
from ....recording.operations import Operations
from ....recording.steps import Steps
from .collectives import Participation


@dataclass
class _Measured(Columns):
    """By the rank's own clock, from its own exit from its last wait. So an error in that clock changes no duration."""

    ready_at_us: Array  # on the reference's clock
    worked_us: Array
    held_up_us: Array
    awaited_us: Array  # transfers ran for which it then waited
    input_us: Array
    launch_us: Array
    overlap_us: Array


def find_operations(
    collectives: Collectives, steps: Steps, participants: list[Participation], step_begins_us: Array
) -> Operations:
    """Each participant has its collectives in order, and a row in `step_begins_us`."""
    collective = np.concatenate([participant.collective for participant in participants])
    counts = [len(participant.collective) for participant in participants]
    rank = np.repeat(np.array([participant.match.rank.number or 0 for participant in participants], np.int32), counts)
    graph = Graph(collectives, steps, collective, rank, PROBABLY_WAITS)
    awaited_rows = np.split(graph.awaited_row[graph.of_row], np.cumsum(counts)[:-1])
    parts, first_row = GrowingTable(), 0
    for participant, awaited_row, begins_us in zip(participants, awaited_rows, step_begins_us, strict=True):
        parts.extend(_measure(participant, collectives, awaited_row - first_row, begins_us))
        first_row += len(awaited_row)
    own = parts.finish(_Measured)

    since_begin_us = np.maximum(own.ready_at_us - graph.begin_us[graph.of_row], 0).astype(np.float32)
    held_up_us = np.minimum(own.held_up_us, since_begin_us)
    usual = _UsualRank(collective)
    usual_work_us = usual.of(own.worked_us)
    late_us = np.maximum(since_begin_us - held_up_us - usual_work_us, 0) * usual.has_peers
    work_until_done_us = np.minimum(own.worked_us, usual_work_us) + own.overlap_us
    late_overlap_us = np.clip(work_until_done_us - usual.of(own.worked_us + own.overlap_us), 0, own.overlap_us)
    # Every rank's own time is measured, so nothing here is in doubt.
    return Operations(
        collective=collective,
        rank=rank,
        ready_at_us=own.ready_at_us,
        earliest_ready_at_us=own.ready_at_us,
        latest_ready_at_us=own.ready_at_us,
        late_us=late_us,
        least_late_us=late_us,
        most_late_us=late_us,
        held_up_us=held_up_us,
        least_held_up_us=held_up_us,
        hidden_us=own.awaited_us - own.held_up_us,
        input_us=np.minimum(own.input_us, usual.of(own.input_us)),
        launch_us=np.minimum(own.launch_us, usual.of(own.launch_us)),
        overlap_us=own.overlap_us,
        late_overlap_us=late_overlap_us,
    )


class _UsualRank:
    """The lower median over each collective's ranks. Of two ranks, that is the quicker one."""

    def __init__(self, collective: Array) -> None:
        self._collective, members = collective, np.bincount(collective)
        self._middle = np.cumsum(members) - members + (members - 1) // 2
        self.has_peers: Array = (members > 1)[collective]

    def of(self, values: Array) -> Array:
        if not values.any():
            return values
        usual: Array = values[np.lexsort((values, self._collective))[self._middle]][self._collective]
        return usual


def _measure(participant: Participation, collectives: Collectives, awaited: Array, step_begins_us: Array) -> _Measured:
    """`awaited` says which of its own operations each one follows. It is negative where that is the step's start."""
    match, rows = participant.match, participant.collective
    work, waits = match.rank.work, match.rank.waits
    ready_us, done_us = match.rank.collectives.ready_us[participant.source], waits.done_us[participant.source]
    step_begin_us = step_begins_us[collectives.step[rows]] - match.offset_us
    from_us = np.where(awaited >= 0, done_us[np.maximum(awaited, 0)], step_begin_us)
    until_us = np.maximum(ready_us, from_us)
    transfers = Intervals.of(
        collectives.ready_at_us[rows] - match.offset_us, collectives.end_at_us[rows] - match.offset_us
    )

    def during_transfers_us(own: Intervals) -> Array:
        on_their_clock = Intervals(transfers.before(own.begin_us), transfers.before(own.end_us))
        return on_their_clock.within(transfers.before(from_us), transfers.before(until_us))

    durations_us = {
        "worked_us": work.own_us(until_us) - work.own_us(from_us),
        "held_up_us": during_transfers_us(work.waiting),
        "awaited_us": during_transfers_us(waits.awaited),
        "input_us": work.input_us(until_us) - work.input_us(from_us),
        "launch_us": work.launch_us(until_us) - work.launch_us(from_us),
        "overlap_us": work.own_us(np.maximum(done_us, until_us)) - work.own_us(until_us),
    }
    return _Measured(ready_us + match.offset_us, **{name: us.astype(np.float32) for name, us in durations_us.items()})
