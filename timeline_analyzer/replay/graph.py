"""Who waits for whom: how all ranks' work and all collectives depend on each other. Every replay runs through this.

A rank works, calls a collective, works on, and at some point needs the result. A collective is ready when its last
rank has called it. It ends after the one before it in its queue. A send and its receive are a collective of two.

    rank 0    begin --work--> call --work--> need --work--> end of step
                                \\             ^
                                 ready ----> end
                                /             v
    rank 1    begin -----work-----> call --> need --work--> end of step

Each edge says that one node comes at least so long after another. A step is the longest path.
So a rank that is late only because it waited elsewhere has no edge of its own to shorten.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from ..recording.collectives import Collectives
from ..recording.columns import Array, Columns, changes
from .longest_paths import LongestPaths

# One step's ends are the next one's beginnings. They are worked out again until they move by less than this share.
_SETTLED_SHARE, _MOST_ROUNDS = 0.002, 4
_NEVER_US = -1e15


@dataclass
class Events(Columns):
    """A cell is one rank in one step. A stop is a point at which it needs a result, or the end of its step."""

    cell: Array  # an index into a table with a row for each rank, and a column for each step
    after: Array  # the stop before it in its cell, or -1
    collective: Array  # -1 for the end of a step
    at_us: Array  # as it was recorded


class Programs(Struct, frozen=True):
    """What each rank does, and in which order."""

    begin_at_us: Array  # of each cell
    calls: Events
    stops: Events  # the needs come first, and then the end of each cell
    may_leave_early: bool = False  # a rank can go on before a collective that it needs has ended

    @property
    def needs(self) -> Events:
        return self.stops[: len(self.stops) - self.begin_at_us.size]

    @property
    def end_at_us(self) -> Array:
        return self.stops.at_us[-self.begin_at_us.size :].reshape(self.begin_at_us.shape)


@dataclass(frozen=True)
class Lengths:
    """What each part takes in one replay."""

    call_us: Array  # for each call: its rank's own time since the stop before it, or since its step began
    stop_us: Array  # the same for each stop
    collective_us: Array
    lead_us: Array | float = 0  # for each need: its rank goes on this long before the collective ends
    is_free: Array | bool = False  # for each need: its rank does not wait for the collective at all


class PathPart(Struct, frozen=True):
    """A part of a step's longest path, at its recorded times. It is a rank's own work, or a transfer to that rank."""

    owner: int
    from_us: int
    until_us: int
    is_transfer: bool


class _Queues:
    """The collectives, sorted by their queues. A place is an index into that order."""

    def __init__(self, queue: Array, needed_rows: Array) -> None:
        self.rows = np.argsort(queue, kind="stable")
        self.place = np.empty(len(queue), np.int64)
        self.place[self.rows] = np.arange(len(queue))
        self.is_needed = np.zeros(len(queue), bool)
        self.is_needed[self.place[needed_rows]] = True
        self.needed = np.flatnonzero(self.is_needed)
        # For each place: which needed collective comes next, counting its own, and whether that is in its queue.
        self.next_needed = np.cumsum(self.is_needed) - self.is_needed
        queue_of_needed = queue[self.rows[self.needed]]
        self.leads_on = np.concatenate([queue_of_needed, [-1]])[self.next_needed] == queue[self.rows]
        self.followers = np.flatnonzero(~changes(queue_of_needed))  # needed ones that come after another


class Graph:
    """The nodes are the cells' beginnings, the stops, and the end of each needed collective.

    Where a rank may leave early, it must still wait until the collective is ready. Then that moment is a node too.

    A collective that no rank needs gets no node. Its calls lead straight to the next needed one of its queue,
    with all transfers that are left until then. Here only the third is needed, and it ends at 210:

        called at        100   120   200
        transfer          50    40    10
        transfers left   100    50    10
        sum              200   170   210

    So a step of a thousand gradients and one wait is as few levels deep as a step of one.
    """

    def __init__(self, programs: Programs, rows: Collectives, queue: Array) -> None:
        """`queue` is equal for collectives that run one after the other, within one step."""
        self._programs, calls, stops, needs = programs, programs.calls, programs.stops, programs.needs
        queues, cells = _Queues(queue, needs.collective), programs.begin_at_us.size
        self._order, self._needed, self._followers = queues.rows, queues.needed, queues.followers
        with_ready_node = np.arange(len(queues.needed) if programs.may_leave_early else 0)
        first_ready = cells + len(stops)
        self._first_end = first_end = first_ready + len(with_ready_node)
        nowhere = first_end + len(queues.needed)

        # A call's edge holds the transfers from its own place up to the node that it leads to.
        place = queues.place[calls.collective]
        reached, leads_on = queues.next_needed[place], queues.leads_on[place]
        to_ready = queues.is_needed[place] & programs.may_leave_early
        self._left_from = place
        self._left_until = np.where(leads_on & ~to_ready, np.append(queues.needed, 0)[reached] + 1, place)
        call_target = np.where(leads_on, np.where(to_ready, first_ready, first_end) + reached, nowhere)

        of_need = queues.next_needed[queues.place[needs.collective]]
        early_needs = np.arange(len(needs) if programs.may_leave_early else 0)
        source, target = _joined(
            (_counted_from(calls, cells), call_target),
            (_counted_from(stops, cells), cells + np.arange(len(stops))),
            (first_end + queues.followers - 1, first_end + queues.followers),
            (first_end + of_need, cells + np.arange(len(needs))),
            (first_ready + with_ready_node, first_end + with_ready_node),
            (first_ready + of_need[early_needs], cells + early_needs),
        )
        needed_rows = queues.rows[queues.needed]
        recorded = [
            rows.ready_at_us[needed_rows[with_ready_node]],
            rows.end_at_us[needed_rows],
            [np.iinfo(np.int64).max],
        ]
        self._at_us = np.concatenate([programs.begin_at_us.ravel(), stops.at_us, *recorded])
        self._paths = LongestPaths(source, target, self._at_us)
        self._last_stops = (len(stops) + np.arange(cells)).reshape(programs.begin_at_us.shape)

    def step_lengths_us(self, lengths: Lengths) -> Array:
        """From the last rank's beginning of each step to the last rank's end.

        Ranks need not begin together: a pipeline's last stage is done first. If a change moves a rank's end against
        the others', its next beginning moves too. The last step stands in for the one before the first.
        """
        edge_us = self._edges_us(lengths)
        recorded_begin_us = _before_the_last(self._programs.begin_at_us)
        recorded_end_us = _before_the_last(self._programs.end_at_us)
        begin_us = recorded_begin_us
        for _ in range(_MOST_ROUNDS):
            end_us = self._paths.times_us(edge_us, begin_us.ravel())[self._last_stops]
            length_us: Array = end_us.max(axis=0)
            moved_us = recorded_begin_us + np.roll(end_us - length_us - recorded_end_us, 1, axis=1)
            before_us, begin_us = begin_us, _before_the_last(moved_us)
            if np.abs(begin_us - before_us).max() <= _SETTLED_SHARE * length_us.mean():
                break
        return length_us

    def lengths_from_one_start_us(self, lengths: Lengths) -> Array:
        """Each step's length if all ranks began it together."""
        times_us = self._paths.times_us(self._edges_us(lengths), np.zeros(self._last_stops.size))
        length_us: Array = times_us[self._last_stops].max(axis=0)
        return length_us

    def critical_path(self, lengths: Lengths, step: int) -> list[PathPart]:
        programs, edge_us = self._programs, self._edges_us(lengths)
        times_us = self._paths.times_us(edge_us, _before_the_last(programs.begin_at_us).ravel())
        events = Events.join([programs.calls, programs.stops])
        owner = int(times_us[self._last_stops[:, step]].argmax())
        parts = []
        path = self._paths.path_to(int(self._last_stops[owner, step]), edge_us, times_us)
        for edge, source, target in reversed(path):
            from_us, until_us = int(self._at_us[source]), int(self._at_us[target])
            if edge >= len(events):
                parts.append(PathPart(owner, from_us, until_us, is_transfer=True))
                continue
            worked_until_us = int(events.at_us[edge])
            if target >= self._first_end:
                parts.append(PathPart(owner, worked_until_us, until_us, is_transfer=True))
            owner = int(events.cell[edge]) // programs.begin_at_us.shape[1]
            parts.append(PathPart(owner, from_us, worked_until_us, is_transfer=False))
        return parts[::-1]

    def _edges_us(self, lengths: Lengths) -> Array:
        """In the order in which the edges were made."""
        before_us = np.append(0, np.cumsum(lengths.collective_us[self._order], dtype=np.float64))
        ended_us = before_us[self._needed + 1]
        is_free = np.broadcast_to(lengths.is_free, len(self._programs.needs))
        edge_us = [
            lengths.call_us + (before_us[self._left_until] - before_us[self._left_from]),
            lengths.stop_us,
            np.diff(ended_us)[self._followers - 1],
            np.where(is_free, _NEVER_US, -lengths.lead_us),
        ]
        if self._programs.may_leave_early:
            edge_us += [ended_us - before_us[self._needed], np.where(is_free, _NEVER_US, 0)]
        return np.concatenate(edge_us)


def _joined(*edges: tuple[Array, Array]) -> tuple[Array, Array]:
    sources, targets = zip(*edges, strict=True)
    return np.concatenate(sources, dtype=np.int32), np.concatenate(targets, dtype=np.int32)


def _counted_from(events: Events, cells: int) -> Array:
    """The node of the stop before each event, or else of its cell's beginning."""
    return np.where(events.after < 0, events.cell, cells + events.after)


def _before_the_last(at_us: Array) -> Array:
    """Each rank's time in each step, against that of the last rank."""
    before_us: Array = at_us - at_us.max(axis=0)
    return before_us
