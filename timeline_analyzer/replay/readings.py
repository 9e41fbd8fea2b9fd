"""Three ways to read a step table where its evidence leaves doubt. Together they give each result its range."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..recording.collectives import PROBABLY_GOES_ON, PROBABLY_WAITS, WAITS
from ..recording.columns import Array
from ..recording.intervals import Intervals
from ..recording.segments import Segments
from ..recording.table import DEFAULT_CYCLE_US, LATEST_POLL_CYCLES, StepTable


class Assumption(Enum):
    LIKELY = auto()
    # Hidden tensors were ready early, the program waits wherever it may, and polling stops the compute beside it.
    TO_LINK = auto()
    # Hidden tensors were ready late, the program waits only where it must, and all spread is a late rank's.
    FROM_LINK = auto()


@dataclass(frozen=True)
class Reading:
    """A value for each row."""

    segments: Segments
    ready_us: Array  # since its segment began
    notice_us: Array  # from then until the library sees it, if nothing else is running
    late_us: Array
    exit_us: Array
    polling_us: Array  # compute before `ready_us` that CPU transfers held up
    last_share: Array


def read(table: StepTable, assumption: Assumption) -> Reading:
    rows = table.rows
    least_wait = {Assumption.LIKELY: PROBABLY_WAITS, Assumption.TO_LINK: PROBABLY_GOES_ON, Assumption.FROM_LINK: WAITS}[
        assumption
    ]
    segments = table.segments(least_wait)
    begin_us = segments.begin_us[segments.of_row]
    nothing = np.zeros(len(rows), np.float32)
    ready_at_us, late_us, exit_us = rows.ready_at_us, rows.late_us, rows.exit_us
    polling_us, last_share = nothing, rows.last_share
    if assumption is Assumption.TO_LINK:
        ready_at_us, late_us = rows.earliest_ready_at_us, rows.least_late_us
        exit_us = np.maximum(exit_us, rows.spread_us - late_us)
        on_host = rows.on_cpu & ~rows.on_stream
        if table.library_polls and on_host.any():
            transfers = Intervals.of(rows.start_at_us[on_host], rows.end_at_us[on_host])
            polling_us = np.maximum(transfers.within(begin_us, ready_at_us), 0).astype(np.float32)
    elif assumption is Assumption.FROM_LINK and not table.compute:  # a profile leaves no doubt about any of these
        ready_at_us, late_us, exit_us, last_share = rows.latest_ready_at_us, rows.spread_us, nothing, nothing + 1

    # A tensor that came during a collective would have met the cycle at any point: halfway, on average.
    free_at_us = np.append(0, np.maximum.accumulate(rows.end_at_us)[:-1])
    was_busy = (ready_at_us < free_at_us) & (rows.noticed_at_us - free_at_us <= rows.drain_us + DEFAULT_CYCLE_US)
    longest_notice_us = np.where(was_busy, 0.5, LATEST_POLL_CYCLES) * table.cycle.length_us
    return Reading(
        segments=segments,
        ready_us=np.maximum(ready_at_us - begin_us, 0).astype(np.float32),
        notice_us=np.clip(rows.noticed_at_us - ready_at_us, 0, longest_notice_us).astype(np.float32),
        late_us=late_us,
        exit_us=exit_us,
        polling_us=polling_us,
        last_share=last_share,
    )
