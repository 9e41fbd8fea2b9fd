"""The steps that all ranks have in common, and when each rank began and ended them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import REDUCESCATTER
from ....recording.columns import Array
from ....recording.intervals import Intervals
from ....recording.steps import PHASES, Steps
from ..rank.work import Work
from .collectives import Matched
from .matching import Match


@dataclass(frozen=True)
class Division:
    steps: Steps
    of_row: Array  # for each matched collective, an index into `steps`
    begin_us: Array  # a row for each match and a column for each step, on the reference's clock
    end_us: Array

    def elapsed_us(self, matches: list[Match], clock: Callable[[Work, Array], Array]) -> Array:
        """How far one of the clocks of `Work` ran. It has a row for each match, and a column for each step."""
        rows = [
            clock(match.rank.work, ends_us - match.offset_us) - clock(match.rank.work, begins_us - match.offset_us)
            for match, begins_us, ends_us in zip(matches, self.begin_us, self.end_us, strict=True)
        ]
        return np.array(rows, float)


def exits_us(match: Match, matched: Matched, rows: Array) -> Array:
    """When a rank left these collectives, and all before them. For one that it was not in, the others' time counts."""
    own = match.row[matched.source[rows]]
    others_us = np.maximum.accumulate(matched.end_us)[rows]
    return np.where(own >= 0, match.rank.waits.done_us[own] + match.offset_us, others_us)


def divide(matches: list[Match], matched: Matched) -> Division:
    """The first step only shows when the second began, because the ranks start to profile at different times."""
    marks, of_row = np.unique(matched.step, return_inverse=True)
    last_rows = np.searchsorted(matched.step, marks, "right") - 1
    is_sound = np.logical_and.reduce([match.agrees[marks] for match in matches])
    measured = is_sound & np.append(False, is_sound[:-1] & (np.diff(marks) == 1))

    end_us = np.array([exits_us(match, matched, last_rows) for match in matches])
    begin_us = np.roll(end_us, 1, axis=1)
    for step in np.flatnonzero(~measured).tolist():
        begin_us[:, step] = [
            _begin_us(match, marks[step], ends[step]) for match, ends in zip(matches, end_us, strict=True)
        ]
    if not measured.any():
        measured = is_sound & (np.arange(len(marks)) == np.flatnonzero(is_sound).max(initial=-1))

    ends_us = np.maximum.accumulate(matched.end_us)[last_rows]
    begins_us = np.minimum(begin_us.max(axis=0), ends_us)
    follows = np.flatnonzero(measured[1:] & is_sound[:-1]) + 1
    begins_us[follows] = ends_us[follows - 1]
    collectives = matches[0].rank.collectives[matched.source]
    gradient_bytes = collectives.bytes * collectives.is_gradient
    gradient_bytes *= np.where(collectives.operation == REDUCESCATTER, np.maximum(collectives.ranks, 1), 1)
    on_stream = collectives.library == "nccl"
    queued = Intervals.of(matched.ready_us[on_stream], np.maximum(matched.start_us, matched.ready_us)[on_stream])
    steps = Steps(
        number=matches[0].rank.marks.number[marks],
        begin_us=begins_us,
        end_us=ends_us,
        bytes=np.bincount(of_row, gradient_bytes).astype(np.int64),
        measured=measured & (ends_us > begins_us),
        interrupted=np.zeros(len(marks), bool),
        phase_us=_phases_us(matched, begins_us, ends_us),
        queue_wait_us=queued.within(begins_us, ends_us),
    )
    return Division(steps, of_row, begin_us, end_us)


def _begin_us(match: Match, mark: int, end_us: int) -> int:
    """For a step with none before it. What follows its last collective stands for the end of that missing step."""
    own = match.step[mark]
    if own < 0:
        return end_us
    marks = match.rank.marks_on_device
    tail_us = max(marks.end_us[own] + match.offset_us - end_us, 0)
    return int(marks.begin_us[own] + match.offset_us - tail_us)


def _phases_us(matched: Matched, begins_us: Array, ends_us: Array) -> Array:
    transferring = Intervals.of(matched.ready_us, matched.end_us)
    communicating = transferring | Intervals.of(matched.first_ready_us, matched.ready_us)
    transfer_us, communication_us = (spans.within(begins_us, ends_us) for spans in (transferring, communicating))
    phase_us = np.zeros((len(ends_us), len(PHASES)), np.int64)
    phase_us[:, PHASES.index("transfer")] = transfer_us
    phase_us[:, PHASES.index("negotiation")] = communication_us - transfer_us
    phase_us[:, PHASES.index("outside")] = ends_us - begins_us - communication_us
    return phase_us
