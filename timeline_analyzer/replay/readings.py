"""Three ways to read a step table where its evidence leaves doubt. Together they give each result its range."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..recording.collectives import PROBABLY_GOES_ON, PROBABLY_WAITS, WAITS
from ..recording.columns import Array, zeros
from ..recording.graph import Graph
from ..recording.intervals import Intervals
from ..recording.table import DEFAULT_CYCLE_US, StepTable


class Assumption(Enum):
    LIKELY = auto()
    # Hidden tensors were ready early, the program waits wherever it may, and polling stops the compute beside it.
    TO_LINK = auto()
    # Hidden tensors were ready late, the program waits only where it must, and all spread is a late rank's.
    FROM_LINK = auto()


@dataclass(frozen=True)
class Reading:
    """A value for each operation."""

    graph: Graph
    ready_us: Array  # since its leg began
    notice_us: Array  # from the last rank's arrival until the library sees it, if nothing else is running
    late_us: Array
    held_up_us: Array
    polling_us: Array  # compute before `ready_us` that CPU transfers held up
    last_share: Array


_LEAST_WAIT = {Assumption.LIKELY: PROBABLY_WAITS, Assumption.TO_LINK: PROBABLY_GOES_ON, Assumption.FROM_LINK: WAITS}


def read(table: StepTable, assumption: Assumption) -> Reading:
    collectives, operations = table.collectives, table.operations
    graph = table.graph(_LEAST_WAIT[assumption])
    begin_us = graph.begin_us[graph.of_row]
    ready_at_us, late_us, held_up_us = operations.ready_at_us, operations.late_us, operations.held_up_us
    polling_us, last_share = zeros(len(operations)), table.at_operations(collectives.last_share)
    if assumption is Assumption.TO_LINK:
        ready_at_us, late_us = operations.earliest_ready_at_us, operations.least_late_us
        held_up_us = np.maximum(held_up_us, operations.most_late_us - late_us)
        on_host = collectives.on_cpu & ~collectives.on_stream
        if table.library_polls and on_host.any():
            transfers = Intervals.of(collectives.start_at_us[on_host], collectives.end_at_us[on_host])
            polling_us = np.maximum(transfers.within(begin_us, ready_at_us), 0).astype(np.float32)
    elif assumption is Assumption.FROM_LINK:
        ready_at_us, late_us = operations.latest_ready_at_us, operations.most_late_us
        held_up_us, last_share = operations.least_held_up_us, np.ones(len(operations), np.float32)
    return Reading(
        graph=graph,
        ready_us=np.maximum(ready_at_us - begin_us, 0).astype(np.float32),
        notice_us=table.at_operations(_notice_us(table, table.most_of_any_rank(ready_at_us))),
        late_us=late_us,
        held_up_us=held_up_us,
        polling_us=polling_us,
        last_share=last_share,
    )


def _notice_us(table: StepTable, ready_at_us: Array) -> Array:
    """A tensor that came during a collective would have met the cycle at any point: halfway, on average."""
    collectives, cycle = table.collectives, table.cycle
    free_at_us = np.append(0, np.maximum.accumulate(collectives.end_at_us)[:-1])
    came_next = collectives.noticed_at_us - free_at_us <= collectives.drain_us + DEFAULT_CYCLE_US
    longest_us = np.where((ready_at_us < free_at_us) & came_next, cycle.length_us / 2, cycle.longest_wait_us)
    notice_us: Array = np.clip(collectives.noticed_at_us - ready_at_us, 0, longest_us).astype(np.float32)
    return notice_us
