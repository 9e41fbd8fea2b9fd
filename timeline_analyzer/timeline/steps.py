"""A recording's training steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..model import PHASES
from .columns import Array, Columns


@dataclass
class Steps(Columns):
    """A step ends with its last gradient collective, and the next one begins there."""

    number: Array  # counted from 0 at the start of the recording
    begin_us: Array
    end_us: Array
    bytes: Array  # of its gradients
    measured: Array  # not warm-up, not touched by damage, and not interrupted
    interrupted: Array  # it holds other work with collectives of its own, such as validation
    phase_us: Array  # a column for each of PHASES; a row adds up to its step
    queue_wait_us: Array  # some collective waited behind another on a GPU stream

    @classmethod
    def none(cls) -> Steps:
        times, flags = np.zeros(0, np.int64), np.zeros(0, bool)
        return cls(times, times, times, times, flags, flags, np.zeros((0, len(PHASES)), np.int64), times)

    @property
    def length_us(self) -> Array:
        length: Array = self.end_us - self.begin_us
        return length
