"""Who waits for whom: how all ranks' work and all collectives depend on each other.

A rank works, calls a collective, works on, and at some point needs the result. A collective is ready when its last
rank has called it. It ends after the one before it in its group. A send and its receive are a collective of two.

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

from ..recording.collectives import Collectives
from ..recording.columns import Array, changes
from ..recording.grouped import number_rows, running_max, running_sum
from ..recording.work import DOUBTFUL, INDEPENDENT, NOT_NEEDED, Work
from .longest_paths import LongestPaths

# One step's ends are the next one's beginnings. They are worked out again until they move by less than this share.
_SETTLED_SHARE, _MOST_ROUNDS = 0.002, 4
_NEVER_US = -1e15


@dataclass(frozen=True)
class Lengths:
    """What each part takes in one replay."""

    piece_us: Array  # for each piece of work
    collective_us: Array
    ahead_us: Array | float = 0  # for each operation: its transfer can begin this long before it is ready
    keeps_doubtful_waits: bool = False  # they take their recorded time, even if the result comes sooner


@dataclass(frozen=True)
class PathPart:
    """A part of a step's longest path, at its recorded times. It is a rank's own work, or a transfer to that rank."""

    owner: int
    from_us: int
    until_us: int
    is_transfer: bool


class Graph:
    """The nodes are the cells' beginnings, the collectives' ready times, their ends, and then the stops.

    A stop is a point at which a rank needs a result, or the end of its step.
    """

    def __init__(self, work: Work, rows: Collectives, queue: Array) -> None:
        """`queue` is equal for collectives that run one after the other."""
        self._work, self._rows, operations = work, rows, work.operations
        cells, needing = work.begin_at_us.size, np.flatnonzero(operations.need != NOT_NEEDED)
        ready, end, first_stop = cells, cells + len(rows), cells + 2 * len(rows)
        self._needing, self._last_stops = needing, first_stop + len(needing) + np.arange(cells)

        # Each call and each stop counts from the stop before it, or else from the beginning of its rank's step.
        stop_cell = np.append(operations.cell[needing], np.arange(cells))
        stop_at_us = np.append(operations.needed_at_us[needing], work.end_at_us.ravel())
        before, calls_before = _events_before(work, needing, stop_cell, stop_at_us)
        event_cell = np.append(operations.cell, stop_cell)
        self._from_point = np.where(before < 0, event_cell, cells + before)
        self._stop_piece = calls_before + stop_cell
        self._stop_share = self._shares_of_pieces()

        self._owner = event_cell // work.begin_at_us.shape[1]
        self._previous, self._next, recorded_end_us = _queues(rows, queue)
        self._early_us = recorded_end_us[operations.collective[needing]] - operations.exit_at_us[needing]
        self._at_us = np.concatenate([work.begin_at_us.ravel(), rows.ready_at_us, rows.end_at_us, stop_at_us])
        from_node = np.where(before < 0, event_cell, first_stop + before)
        stops, needed = first_stop + np.arange(len(stop_cell)), operations.collective[needing]
        every = np.arange(len(rows))
        edges = [
            (from_node, np.append(ready + operations.collective, stops)),
            (ready + every, end + every),
            (end + self._previous, end + self._next),
            (end + needed, stops[: len(needing)]),
            (ready + needed, stops[: len(needing)]),
        ]
        self._source, self._target = (np.concatenate(nodes) for nodes in zip(*edges, strict=True))
        self._paths = LongestPaths(self._source, self._target, self._at_us)

        own_us = self._work_us(work.pieces.own_us)[len(operations) :]
        self._waited_us = np.maximum(stop_at_us - self._at_us[from_node[len(operations) :]] - own_us, 0)
        self._stop_need = np.append(operations.need[needing], np.full(cells, NOT_NEEDED))
        self.has_doubts = bool((self._stop_need == DOUBTFUL).any())

    def step_lengths_us(self, lengths: Lengths) -> Array:
        """From the last rank's beginning of each step to the last rank's end.

        Ranks need not begin together: a pipeline's last stage is done first. If a change moves a rank's end against
        the others', its next beginning moves too. The last step stands in for the one before the first.
        """
        edge_us, work = self._edges_us(lengths), self._work
        recorded_begin_us, recorded_end_us = (at_us - at_us.max(axis=0) for at_us in (work.begin_at_us, work.end_at_us))
        begin_us = recorded_begin_us
        for _ in range(_MOST_ROUNDS):
            end_us = self._ends_us(edge_us, begin_us)
            length_us: Array = end_us.max(axis=0)
            moved_us = recorded_begin_us + np.roll(end_us - length_us - recorded_end_us, 1, axis=1)
            before_us, begin_us = begin_us, moved_us - moved_us.max(axis=0)
            if np.abs(begin_us - before_us).max() <= _SETTLED_SHARE * length_us.mean():
                break
        return length_us

    def step_lengths_without_us(self, lengths: Lengths, is_cut: Array) -> Array:
        """The same if all ranks began together, and none needed the collectives for which `is_cut` is set."""
        edge_us = self._edges_us(lengths, is_cut)
        length_us: Array = self._ends_us(edge_us, np.zeros(self._work.begin_at_us.shape)).max(axis=0)
        return length_us

    def critical_path(self, step: int) -> list[PathPart]:
        """Of a step as it was recorded."""
        work, operations = self._work, self._work.operations
        edge_us = self._edges_us(Lengths(work.pieces.own_us, self._rows.link_us))
        times_us = self._paths.times_us(edge_us, (work.begin_at_us - work.begin_at_us.max(axis=0)).ravel())
        last_stops = self._last_stops.reshape(work.begin_at_us.shape)[:, step]
        owner = int(times_us[last_stops].argmax())
        parts = []
        for edge in self._paths.path_to(int(last_stops[owner]), edge_us, times_us)[::-1]:
            is_work = edge < len(self._owner)
            owner = int(self._owner[edge]) if is_work else owner
            until_us = operations.ready_at_us[edge] if edge < len(operations) else self._at_us[self._target[edge]]
            parts.append(PathPart(owner, int(self._at_us[self._source[edge]]), int(until_us), not is_work))
        return parts[::-1]

    def _ends_us(self, edge_us: Array, begin_us: Array) -> Array:
        return self._paths.times_us(edge_us, begin_us.ravel())[self._last_stops].reshape(begin_us.shape)

    def _edges_us(self, lengths: Lengths, is_cut: Array | None = None) -> Array:
        operations, collective_us = self._work.operations, lengths.collective_us
        work_us = self._work_us(lengths.piece_us)
        work_us[: len(operations)] -= lengths.ahead_us
        is_independent = self._stop_need == INDEPENDENT
        keeps_wait = is_independent | ((self._stop_need == DOUBTFUL) & lengths.keeps_doubtful_waits)
        work_us[len(operations) :] += self._waited_us * keeps_wait

        # A rank that left a transfer before its end keeps that lead, as a share of the transfer's time.
        needed = operations.collective[self._needing]
        factor = collective_us[needed] / np.maximum(self._rows.link_us[needed], 1e-3)
        is_free = is_independent[: len(needed)] | (is_cut[needed] if is_cut is not None else False)
        from_end_us = np.where(is_free, _NEVER_US, -self._early_us * np.minimum(factor, 1))
        from_ready_us = np.where(is_free, _NEVER_US, 0)
        return np.concatenate([work_us, collective_us, collective_us[self._next], from_end_us, from_ready_us])

    def _work_us(self, piece_us: Array) -> Array:
        """For each call, and then for each stop: its rank's own work since the stop before it."""
        work, operations = self._work, self._work.operations
        clock_us = np.append(0, np.cumsum(piece_us, dtype=np.float64))  # it runs through all cells in turn
        begins_us = clock_us[:-1][changes(work.cell_of_piece)]
        calls_us = clock_us[np.arange(len(operations)) + operations.cell + 1]
        stops_us = clock_us[self._stop_piece] + self._stop_share * piece_us[self._stop_piece]
        work_us: Array = np.append(calls_us, stops_us) - np.append(begins_us, stops_us)[self._from_point]
        return work_us

    def _shares_of_pieces(self) -> Array:
        """How far into its piece each stop lies."""
        work, needing = self._work, self._needing
        clock_us = np.append(0, np.cumsum(work.pieces.own_us, dtype=np.float64))
        stop_us = clock_us[needing + work.operations.cell[needing] + 1] + work.operations.overlap_us[needing]
        piece = self._stop_piece[: len(needing)]
        share = (stop_us - clock_us[piece]) / np.maximum(work.pieces.own_us[piece], 1e-3)
        return np.append(np.clip(share, 0, 1), np.ones(work.begin_at_us.size))


def _events_before(work: Work, needing: Array, stop_cell: Array, stop_at_us: Array) -> tuple[Array, Array]:
    """For each call and then each stop, the stop before it in its cell, or -1. For each stop, the calls before it."""
    operations, calls = work.operations, len(work.operations)
    cell, at_us = np.append(operations.cell, stop_cell), np.append(operations.ready_at_us, stop_at_us)
    # Within one microsecond, a stop follows its own call, and comes before later calls.
    turn = np.concatenate([2 * np.arange(calls), 2 * needing + 1, np.full(work.begin_at_us.size, 2 * calls)])
    order = np.lexsort((turn, at_us, cell))
    is_stop = order >= calls
    latest = np.append(-1, np.maximum.accumulate(np.where(is_stop, np.arange(len(order)), -1))[:-1])
    before, calls_before = np.zeros((2, len(order)), np.int64)
    before[order] = np.where((latest >= 0) & (cell[order[latest]] == cell[order]), order[latest] - calls, -1)
    calls_before[order] = np.cumsum(~is_stop)
    return before, calls_before[calls:]


def _queues(rows: Collectives, queue: Array) -> tuple[Array, Array, Array]:
    """The pairs of collectives that follow each other. Then each one's end, had they run strictly in turn."""
    queue = number_rows(queue, rows.step)
    order = np.argsort(queue, kind="stable")
    queue, link_us, origin_us = queue[order], rows.link_us[order].astype(np.float64), rows.ready_at_us.min()
    so_far_us = running_sum(queue, link_us)
    end_us = np.zeros(len(rows))
    end_us[order] = so_far_us + running_max(queue, rows.ready_at_us[order] - origin_us - so_far_us + link_us)
    follows = ~changes(queue)[1:]
    return order[:-1][follows], order[1:][follows], end_us + origin_us
