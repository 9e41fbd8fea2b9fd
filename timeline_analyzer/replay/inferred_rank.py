"""Gives the graph its lengths where the recording has one rank's view, and only the last arrivals are known.

The graph then has a single rank, which stands for whichever rank came last. So its size does not grow with the job's.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from msgspec import Struct

from ..recording.collectives import PROBABLY_GOES_ON, PROBABLY_WAITS, WAITS
from ..recording.columns import Array, changes, zeros
from ..recording.intervals import Intervals
from ..recording.last_rank import LastRank
from ..recording.segments import Segments
from ..recording.table import DEFAULT_CYCLE_US, StepTable
from .graph import Events, Graph, Lengths, Programs
from .link import Link
from .scenario import Assumption, Loss, Scenario
from .transfers import Transfers

_LEAST_WAIT = {Assumption.LIKELY: PROBABLY_WAITS, Assumption.TO_LINK: PROBABLY_GOES_ON, Assumption.FROM_LINK: WAITS}


class _Reading(Struct, frozen=True):
    """The recording under one assumption, with a value for each collective."""

    segments: Segments
    graph: Graph
    ready_us: Array  # since its segment began
    notice_us: Array  # from the last rank's arrival until the library sees it, if nothing else is running
    late_us: Array
    held_up_us: Array  # by earlier transfers, or by their polling
    last_share: Array


class InferredRank:
    def __init__(self, table: StepTable, last_rank: LastRank, link: Link) -> None:
        self._table, self._last_rank, self._link = table, last_rank, link
        self._readings: dict[Assumption, _Reading] = {}
        self._graphs: dict[bytes, tuple[Segments, Graph]] = {}  # the assumptions mostly agree on the waits

    def differs_under(self, assumption: Assumption) -> bool:
        return assumption is not Assumption.LIKELY

    def step_lengths_us(self, scenario: Scenario, assumption: Assumption, transfers: Transfers) -> Array:
        if assumption not in self._readings:
            self._readings[assumption] = self._read(assumption)
        reading, rows = self._readings[assumption], self._table.collectives
        ready_us = reading.ready_us + reading.held_up_us * np.float32(transfers.wire_factor - 1)
        if Loss.LATE_RANKS in scenario.without:
            ready_us -= reading.late_us
        np.maximum(ready_us, 0, out=ready_us)
        notice_us = self._notice_us(scenario, reading, ready_us, transfers.row_us)
        ready_us += notice_us if transfers.has_gradients else notice_us * ~rows.is_gradient
        if Loss.SLOW_PEER not in scenario.without and self._peer_lag_us is not None:
            ready_us += self._peer_lag_us
        # Of a fused collective, only a share must wait for its last tensor. On an idle link the rest goes ahead.
        ready_us -= (1 - reading.last_share) * transfers.row_us
        stops = len(reading.segments.step) + len(self._table.steps)
        return reading.graph.step_lengths_us(Lengths(np.maximum(ready_us, 0), zeros(stops), transfers.row_us))

    def _graph(self, waits: Array) -> tuple[Segments, Graph]:
        """The library runs one collective at a time, whatever its group. So each step has one queue."""
        key, rows, steps = np.packbits(waits).tobytes(), self._table.collectives, self._table.steps
        if key not in self._graphs:
            segments = Segments.cut(waits, rows.step, rows.end_at_us, steps)
            self._graphs[key] = segments, Graph(_programs(self._table, segments), rows, queue=rows.step)
        return self._graphs[key]

    def _read(self, assumption: Assumption) -> _Reading:
        table, rows, last_rank = self._table, self._table.collectives, self._last_rank
        segments, graph = self._graph(rows.waits >= _LEAST_WAIT[assumption])
        begin_us = segments.begin_us[segments.of_row]
        ready_at_us, late_us, held_up_us = rows.ready_at_us, last_rank.late_us, last_rank.held_up_us
        last_share = rows.last_share
        if assumption is Assumption.TO_LINK:
            ready_at_us, late_us = last_rank.earliest_ready_at_us, last_rank.least_late_us
            held_up_us = np.maximum(held_up_us, last_rank.most_late_us - late_us)
            on_host = rows.on_cpu & ~rows.on_stream
            if on_host.any():  # while a CPU collective runs, the library keeps a core busy
                transfers = Intervals.of(rows.start_at_us[on_host], rows.end_at_us[on_host])
                held_up_us = held_up_us + np.maximum(transfers.within(begin_us, ready_at_us), 0).astype(np.float32)
        elif assumption is Assumption.FROM_LINK:
            ready_at_us, late_us = last_rank.latest_ready_at_us, last_rank.most_late_us
            held_up_us, last_share = zeros(len(rows)), np.ones(len(rows), np.float32)
        ready_us = np.maximum(ready_at_us - begin_us, 0).astype(np.float32)
        notice_us = _recorded_notice_us(table, ready_at_us)
        return _Reading(segments, graph, ready_us, notice_us, late_us, held_up_us, last_share)

    @cached_property
    def _peer_lag_us(self) -> Array | None:
        """How long after rank 0 a slow peer was ready. A faster link does not bring that moment forward."""
        rows, wait_us = self._table.collectives, self._link.peer_wait_us
        if not wait_us.any():
            return None
        peer_ready_at_us = rows.end_at_us - (rows.link_us - wait_us + rows.local_us).astype(np.int64)
        return np.where(wait_us > 0, np.maximum(peer_ready_at_us - rows.noticed_at_us, 0), 0).astype(np.float32)

    def _notice_us(self, scenario: Scenario, reading: _Reading, ready_us: Array, work_us: Array) -> Array:
        recorded_us, segments = self._table.cycle.length_us, reading.segments
        cycle_us = scenario.cycle_us
        if cycle_us is None:
            cycle_us = DEFAULT_CYCLE_US if Loss.CYCLE in scenario.without else recorded_us
        if cycle_us > recorded_us:
            notice_us = _wait_for_cycle_us(segments, ready_us, work_us, cycle_us).astype(np.float32)
        else:
            notice_us = reading.notice_us * np.float32(cycle_us / recorded_us)
        if Loss.CALLS in scenario.without:
            notice_us *= (segments.place == 0)[segments.of_row]
        return notice_us


def _programs(table: StepTable, segments: Segments) -> Programs:
    """The program needs the last collective of each segment, and its step ends with the last of those."""
    rows, steps = table.collectives, table.steps
    after = np.where(changes(segments.step), -1, np.arange(len(segments.step)) - 1)
    needs = Events(segments.step, after, segments.last_row, segments.end_us)
    ends = Events(np.arange(len(steps)), np.flatnonzero(segments.place == 0), np.full(len(steps), -1), steps.end_us)
    calls = Events(rows.step, after[segments.of_row], np.arange(len(rows)), rows.ready_at_us)
    return Programs(steps.begin_us[None, :], calls, Events.join([needs, ends]))


def _recorded_notice_us(table: StepTable, ready_at_us: Array) -> Array:
    """A tensor that came during a collective would have met the cycle at any point: halfway, on average."""
    collectives, cycle = table.collectives, table.cycle
    free_at_us = np.append(0, np.maximum.accumulate(collectives.end_at_us)[:-1])
    came_next = collectives.noticed_at_us - free_at_us <= collectives.drain_us + DEFAULT_CYCLE_US
    longest_us = np.where((ready_at_us < free_at_us) & came_next, cycle.length_us / 2, cycle.longest_wait_us)
    notice_us: Array = np.clip(collectives.noticed_at_us - ready_at_us, 0, longest_us).astype(np.float32)
    return notice_us


def _wait_for_cycle_us(segments: Segments, ready_us: Array, work_us: Array, cycle_us: float) -> Array:
    """How long each collective waits for the next poll, if the polls are `cycle_us` apart.

    The cycle runs on while the previous segment's last collective does. With a cycle of 50 and 4 of such work,
    the polls come at 46, 96 and so on. A collective that is ready at 60 waits for 36.
    """
    previous_work_us = np.roll(work_us[segments.last_row], 1)
    head_start_us = np.where(previous_work_us < cycle_us, previous_work_us, 0)[segments.of_row]
    wait_us: Array = -(ready_us + head_start_us) % cycle_us
    return wait_us
