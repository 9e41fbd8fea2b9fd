"""The programs of ranks whose own work was traced: their calls and stops, and the time between those."""

from __future__ import annotations

import numpy as np

from ..recording.collectives import Collectives
from ..recording.columns import Array, changes
from ..recording.grouped import running_max, running_sum
from ..recording.work import DOUBTFUL, INDEPENDENT, NOT_NEEDED, Work
from .graph import Events, Lengths, Programs


class TracedPrograms:
    def __init__(self, work: Work, rows: Collectives, queue: Array) -> None:
        self._work, self._rows, operations = work, rows, work.operations
        cells, calls = work.begin_at_us.size, len(operations)
        self._needing = needing = np.flatnonzero(operations.need != NOT_NEEDED)
        stop_cell = np.append(operations.cell[needing], np.arange(cells))
        stop_at_us = np.append(operations.needed_at_us[needing], work.end_at_us.ravel())
        after, calls_before = _events_before(work, needing, stop_cell, stop_at_us)
        self.needed = operations.collective[needing]
        self.programs = Programs(
            begin_at_us=work.begin_at_us,
            calls=Events(operations.cell, after[:calls], operations.collective, operations.ready_at_us),
            stops=Events(stop_cell, after[calls:], np.append(self.needed, np.full(cells, -1)), stop_at_us),
            may_leave_early=True,
        )

        # The cells' beginnings and the stops are the points from which work is counted.
        self._from_point = np.where(after < 0, np.append(operations.cell, stop_cell), cells + after)
        self._stop_piece = calls_before + stop_cell
        self._stop_share = self._shares_of_pieces()
        since_us = stop_at_us - np.append(work.begin_at_us, stop_at_us)[self._from_point[calls:]]
        self._waited_us = np.maximum(since_us - self._work_us(work.pieces.own_us)[calls:], 0)
        self._early_us = _ends_in_turn_us(rows, queue)[self.needed] - operations.exit_at_us[needing]
        self._need = np.append(operations.need[needing], np.full(cells, NOT_NEEDED))
        self.has_doubts = bool((self._need == DOUBTFUL).any())

    def lengths(
        self, piece_us: Array, collective_us: Array, ahead_us: Array | float = 0, keeps_doubtful_waits: bool = False
    ) -> Lengths:
        """Each call's transfer can begin `ahead_us` before it. A wait that is kept takes its recorded time."""
        work_us, calls = self._work_us(piece_us), len(self._work.operations)
        is_independent = self._need == INDEPENDENT
        keeps_wait = is_independent | ((self._need == DOUBTFUL) & keeps_doubtful_waits)
        # A rank that left a transfer before its end keeps that lead, as a share of the transfer's time.
        factor = collective_us[self.needed] / np.maximum(self._rows.link_us[self.needed], 1e-3)
        return Lengths(
            call_us=work_us[:calls] - ahead_us,
            stop_us=work_us[calls:] + self._waited_us * keeps_wait,
            collective_us=collective_us,
            lead_us=self._early_us * np.minimum(factor, 1),
            is_free=is_independent[: len(self.needed)],
        )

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


def _ends_in_turn_us(rows: Collectives, queue: Array) -> Array:
    """Each collective's end, had those of one queue run strictly in turn."""
    order = np.argsort(queue, kind="stable")
    queue, link_us, origin_us = queue[order], rows.link_us[order].astype(np.float64), rows.ready_at_us.min()
    so_far_us = running_sum(queue, link_us)
    end_us = np.zeros(len(rows))
    end_us[order] = so_far_us + running_max(queue, rows.ready_at_us[order] - origin_us - so_far_us + link_us)
    in_turn_us: Array = end_us + origin_us
    return in_turn_us
