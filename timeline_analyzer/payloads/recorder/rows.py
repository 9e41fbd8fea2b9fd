"""A rank's rows of phase times, and its two files of them. `readers/pytorch/phase_rows.py` reads those.

`.recent` is a ring with a row for each of the latest steps. `.phases` has the whole run. It begins with a row for each
step. Later rows come in pairs: the sum of many steps, and then one single step. The sums give exact totals, and the
single steps show how the ranks differ within a step. A pair grows with the job's age, so the file grows only with
the logarithm of the steps.
"""

from __future__ import annotations

import os
import struct
from operator import add

HISTORY, RECENT = ".phases", ".recent"
# The rank, its process, the row's last step from 1, its steps, the time of day at its end, the figures, the flags.
ROW = struct.Struct("<IIIId15fI")
RECENT_ROWS = 2048

# The figures. Times are in seconds, and add up to the steps.
LOADER, BETWEEN, FORWARD, BACKWARD, OPTIMIZER, GC, CHECKPOINT, EVALUATION = range(8)
FIRST_WAIT, WAITS = 8, 4  # one for each of the first groups, and the last for all others
FIGURES = 15  # the last three count the collections, the checkpoints and the evaluations

# The flags. The highest byte is the number of this layout.
LAYOUT = 1 << 24
PROFILED, DISTURBED, SAW_FORWARD, SAW_BACKWARD, ON_GPU, SENDS, LACKS_WAITS = (1 << bit for bit in range(7))

# The history gets about this many rows each time that the steps double. All ranks share the first figure.
_ROWS_OF_ALL_RANKS, _FEWEST_ROWS, _MOST_ROWS = 1 << 19, 128, 4096
# The ring holds what the history has not been given yet.
_ROWS_AT_ONCE = 32


def steps_of_the_next_pair(last: int, world: int) -> int:
    """It is the same on all ranks. It varies, so that the single steps cannot keep in step with a periodic fault."""
    rows = min(max(_ROWS_OF_ALL_RANKS // world, _FEWEST_ROWS), _MOST_ROWS)
    usual = 2 * last // rows
    return 1 if usual < 4 else usual // 2 + (last * 2654435761 >> 12) % usual


class RowFiles:
    def __init__(self, stem: str, rank: int, world: int) -> None:
        self._rank, self._world, self._process = rank, world, os.getpid()
        self._history = open(stem + HISTORY, "wb", buffering=0)  # noqa: SIM115
        self._recent = open(stem + RECENT, "wb", buffering=0)  # noqa: SIM115
        self._unwritten: list[bytes] = []
        self._sum: list[float] = [0.0] * FIGURES
        self._count, self._flags, self._last, self._ended = 0, 0, 0, 0.0
        self._single = 2  # the next step that gets a row of its own; the first step has no start

    def add(self, number: int, ended: float, figures: list[float], flags: int) -> None:
        row = ROW.pack(self._rank, self._process, number, 1, ended, *figures, flags | LAYOUT)
        os.pwrite(self._recent.fileno(), row, number % RECENT_ROWS * ROW.size)
        if number < self._single:
            self._sum = list(map(add, self._sum, figures))
            self._count, self._flags, self._last, self._ended = self._count + 1, self._flags | flags, number, ended
            return
        is_a_pair = self._count > 0
        self._end_the_sum()
        self._unwritten.append(row)
        while self._single <= number:
            self._single += steps_of_the_next_pair(self._single, self._world)
        if is_a_pair or len(self._unwritten) >= _ROWS_AT_ONCE:
            self._write()

    def close(self) -> None:
        self._end_the_sum()
        self._write()
        self._history.close()
        self._recent.close()

    def _end_the_sum(self) -> None:
        if self._count:
            head = self._rank, self._process, self._last, self._count, self._ended
            self._unwritten.append(ROW.pack(*head, *self._sum, self._flags | LAYOUT))
            self._sum, self._count, self._flags = [0.0] * FIGURES, 0, 0

    def _write(self) -> None:
        self._history.write(b"".join(self._unwritten))
        self._unwritten.clear()
