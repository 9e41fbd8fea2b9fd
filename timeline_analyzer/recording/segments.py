"""One rank's collectives, cut after each point at which the program waits for them.

A plain training step is one segment. A step with a blocking alltoall before its forward pass has two:

    program    |.|   waits   |.. forward ..|.. backward ..|  waits  |
    link         [ alltoall  ]               [g1]  [ g2 ] [   g3    ]
               |  segment 0  |              segment 1               |
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .columns import Array
from .steps import Steps


@dataclass(frozen=True)
class Segments:
    first_row: Array
    last_row: Array
    of_row: Array
    step: Array
    begin_us: Array  # the wait before it ended
    end_us: Array

    @classmethod
    def cut(cls, waits: Array, step: Array, end_at_us: Array, steps: Steps) -> Segments:
        """`waits`, `step` and `end_at_us` have a value for each row. The last row of every step must wait."""
        last_row = np.flatnonzero(waits)
        first_row = np.append(0, last_row[:-1] + 1)
        of_row = np.cumsum(waits, dtype=np.int32) - waits
        own_step = step[first_row]
        step_begin_us, step_end_us = steps.begin_us[own_step], steps.end_us[own_step]
        end_us = np.clip(np.maximum.accumulate(end_at_us)[last_row], step_begin_us, step_end_us)
        begin_us = np.maximum(np.append(0, end_us[:-1]), step_begin_us)
        return cls(first_row, last_row, of_row, own_step, begin_us, end_us)

    @cached_property
    def place(self) -> Array:
        """Each segment's number, counted back from the end of its step."""
        number: Array = np.searchsorted(self.step, self.step, "right") - 1 - np.arange(len(self.step))
        return number
