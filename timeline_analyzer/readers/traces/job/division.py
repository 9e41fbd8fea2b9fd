"""The steps that all ranks have in common, and when each rank began and ended them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import REDUCESCATTER
from ....recording.collectives import PROBABLY_WAITS
from ....recording.columns import Array
from ....recording.grouped import group_max
from ....recording.intervals import Intervals
from ....recording.steps import PHASES, Steps
from ..rank.clocks import Clocks
from .matching import Matching
from .times import Times

_LONG_AGO = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Division:
    steps: Steps  # each ends when its last rank ends it
    begin_us: Array  # a row for each trace and a column for each step, on the reference's clock
    end_us: Array

    def elapsed_us(self, matching: Matching, clock: Callable[[Clocks, Array], Array]) -> Array:
        """How far one of the ranks' clocks ran. It has a row for each trace, and a column for each step."""
        rows = zip(matching.traces, matching.offset_us, self.begin_us, self.end_us, strict=True)
        return np.array(
            [
                clock(trace.rank.clocks, ends_us - offset_us) - clock(trace.rank.clocks, begins_us - offset_us)
                for trace, offset_us, begins_us, ends_us in rows
            ],
            float,
        )


def divide(matching: Matching, times: Times) -> Division:
    """The first step only shows when the second began, because the ranks start to profile at different times."""
    calls, reference = matching.calls, matching.traces[0].rank
    own, count = calls.owner == 0, len(reference.marks)
    is_sound = matching.agrees.all(axis=0) & (np.bincount(calls.step[own], minlength=count) > 0)
    measured = is_sound & np.append(False, is_sound[:-1])
    if not measured.any():
        measured = np.arange(count) == np.flatnonzero(is_sound).max(initial=-1)

    begin_us, end_us = _limits_us(matching)
    begins_us, ends_us = begin_us.max(axis=0), end_us.max(axis=0)
    gradient_bytes = calls.bytes * calls.is_gradient * np.where(calls.operation == REDUCESCATTER, calls.ranks, 1)
    rows = matching.collective[own]
    in_kernels = rows[calls.is_kernel[own]]
    ready_us = times.ready_us[in_kernels]
    steps = Steps(
        number=reference.marks.number,
        begin_us=begins_us,
        end_us=ends_us,
        bytes=np.bincount(calls.step[own], gradient_bytes[own], count).astype(np.int64),
        measured=measured & (ends_us > begins_us),
        interrupted=np.zeros(count, bool),
        phase_us=_phases_us(times[rows], begins_us, ends_us),
        queue_wait_us=Intervals.of(ready_us, np.maximum(times.start_us[in_kernels], ready_us)).within(
            begins_us, ends_us
        ),
    )
    return Division(steps, begin_us, end_us)


def _limits_us(matching: Matching) -> tuple[Array, Array]:
    """A rank's step ends when its device has reached the mark, and the collectives that it waits for have ended."""
    calls, shape = matching.calls, matching.agrees.shape
    # A CPU that passes the mark with a receive open has posted it for the next step.
    is_awaited = ((calls.level >= PROBABLY_WAITS) | calls.is_gradient) & (calls.is_kernel | ~calls.is_transfer)
    cell = (calls.owner * shape[1] + calls.step)[is_awaited]
    awaited_us = group_max(cell, calls.end_us[is_awaited], shape[0] * shape[1], _LONG_AGO).reshape(shape)
    begin_us, end_us = np.zeros((2, *shape), np.int64)
    for owner, trace in enumerate(matching.traces):
        marks, has_step = trace.rank.marks_on_device, trace.step >= 0
        own_ends_us, own = marks.end_us.copy(), trace.step[has_step]
        own_ends_us[own] = np.maximum(own_ends_us[own], awaited_us[owner, has_step])
        own_ends_us = np.maximum.accumulate(own_ends_us)
        own_begins_us = np.append(marks.begin_us[:1], own_ends_us[:-1])
        begin_us[owner], end_us[owner] = begin_us[0], end_us[0]  # the reference has every step
        begin_us[owner, has_step] = own_begins_us[own] + matching.offset_us[owner]
        end_us[owner, has_step] = own_ends_us[own] + matching.offset_us[owner]
    return begin_us, end_us


def _phases_us(times: Times, begins_us: Array, ends_us: Array) -> Array:
    transferring = Intervals.of(times.ready_us, times.end_us)
    communicating = transferring | Intervals.of(times.first_ready_us, times.ready_us)
    transfer_us, communication_us = (spans.within(begins_us, ends_us) for spans in (transferring, communicating))
    phase_us = np.zeros((len(ends_us), len(PHASES)), np.int64)
    phase_us[:, PHASES.index("transfer")] = transfer_us
    phase_us[:, PHASES.index("negotiation")] = communication_us - transfer_us
    phase_us[:, PHASES.index("outside")] = ends_us - begins_us - communication_us
    return phase_us
