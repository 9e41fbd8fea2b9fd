"""A recording's training steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .columns import Array, Columns

# In order of precedence: an instant of a step belongs to the first phase that is active.
PHASES = ("transfer", "copy", "waiting_for_data", "queue", "negotiation", "outside")
# A slow step exceeds the median by this share of a usual step, and by this many times the steps' usual deviation.
_EXCESS_SHARE, _DEVIATIONS = 0.5, 5
# A mean of several steps drifts with the hosts' load, so it must also be longer by this share.
_MEAN_EXCESS_SHARE = 0.1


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


def find_pauses(length_us: Array, usual_step_us: float, counts: Array | int = 1) -> Array:
    """For each step, the length of its pause, or 0. With `counts`, each length is the mean of that many steps."""
    excess_us = length_us - np.median(length_us)
    least_share = np.maximum(_EXCESS_SHARE / counts, _MEAN_EXCESS_SHARE)
    limit_us = np.maximum(least_share * usual_step_us, _DEVIATIONS * float(np.median(np.abs(excess_us))))
    return np.where(excess_us > limit_us, excess_us * counts, 0)
