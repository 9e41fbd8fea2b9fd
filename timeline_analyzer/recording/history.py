"""All steps of a run, and the stretches in which their time stays at one level."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from .bursts import FEWEST_STEPS, SMALLEST_FACTOR
from .columns import Array
from .levels import find_changes
from .steps import PHASES, Steps

# With more stretches than this, those of about one level are judged together.
_MOST_STRETCHES = 12


@dataclass(frozen=True)
class Stretch:
    steps: Steps  # the measured ones
    firsts: Array  # the number of its first step; several, where it stands for stretches of one level
    stops: Array  # the number after its last step

    @property
    def mean_ms(self) -> float:
        return float(self.steps.length_us.mean()) / 1e3

    def holds(self, numbers: Array) -> Array:
        """A flag for each of these steps."""
        inside: Array = np.searchsorted(self.firsts, numbers, "right") > np.searchsorted(self.stops, numbers, "right")
        return inside


@dataclass(frozen=True)
class InputWaits:
    """For how long each step waited for its data, where no record of its phases shows that."""

    number: Array
    wait_us: Array


@dataclass(frozen=True)
class StepHistory:
    """It can hold more steps than a recording has in detail."""

    steps: Steps
    epoch_us: int | None  # the time of day at which the steps' clock was 0
    profiled: Steps = field(default_factory=Steps.none)  # those of its steps that ran under a profiler
    is_counted: bool = False  # only whole steps were timed, on the CPU, and a row may stand for several
    is_logged: bool = False  # the job has printed these times, and nothing else is known of its steps
    input_waits: InputWaits | None = None

    def between(self, first: int, stop: float) -> StepHistory:
        """With each row that holds one of these steps. The row before them stays too, unmeasured, if it dates them."""
        steps, counts = self.steps, self.counts_of(self.steps)
        is_chosen = (steps.number >= first) & (steps.number - counts + 1 < stop)
        is_before = np.append(is_chosen[1:] & (counts[1:] > 1), False)[: len(steps)] & ~is_chosen
        steps = replace(steps, measured=steps.measured & is_chosen)[is_chosen | is_before]
        profiled = self.profiled[(self.profiled.number >= first) & (self.profiled.number < stop)]
        return replace(self, steps=steps, profiled=profiled)

    def counts_of(self, some: Steps) -> Array:
        """How many steps each of these rows stands for. Where steps are counted, all since the row before it."""
        if not self.is_counted:
            return np.ones(len(some), np.int64)
        previous = np.searchsorted(self.steps.number, some.number) - 1
        follows_a_row = (previous >= 0) & ~self.steps.interrupted[previous]  # one that is set aside may be far earlier
        return np.where(follows_a_row, some.number - self.steps.number[previous], 1)

    def input_us(self, some: Steps) -> Array | None:
        """For each of these measured rows."""
        waits = self.input_waits
        return waits.wait_us[np.searchsorted(waits.number, some.number)] if waits else None

    def input_ms(self, some: Steps) -> float | None:
        """Their mean."""
        waits_us = self.input_us(some)
        return None if waits_us is None else float(waits_us.mean()) / 1e3

    def whole(self) -> Stretch | None:
        steps = self.steps[self.steps.measured]
        return Stretch(steps, steps.number[:1], steps.number[-1:] + 1) if len(steps) else None

    def stretches(self) -> list[Stretch]:
        """In the order in which they begin."""
        steps = self.steps[self.steps.measured]
        if not len(steps):
            return []
        # A log's line often stands for many steps. Then three lines are enough for a level.
        weight = 2 if self.is_logged and len(steps) > 1 and np.median(np.diff(steps.number)) >= FEWEST_STEPS else 1
        changes = np.array(find_changes(np.repeat(steps.length_us, weight)), int) // weight
        edges = np.unique([0, *changes, len(steps)])
        numbers = np.append(steps.number, steps.number[-1] + 1)[edges]
        group = np.arange(len(edges) - 1)
        if len(group) > _MOST_STRETCHES:
            group = _by_level(np.log([np.median(steps.length_us[start:stop]) for start, stop in pairwise(edges)]))
        of_step = np.repeat(group, np.diff(edges))
        return [
            Stretch(steps[of_step == one], numbers[:-1][group == one], numbers[1:][group == one])
            for one in dict.fromkeys(group.tolist())
        ]

    def spans_s(self, stretch: Stretch) -> list[tuple[float, float]]:
        """Its times of day. Empty if the recording does not give them."""
        if self.epoch_us is None:
            return []
        steps = stretch.steps
        begins_us = steps.begin_us[np.searchsorted(steps.number, stretch.firsts)] + self.epoch_us
        ends_us = steps.end_us[np.searchsorted(steps.number, stretch.stops) - 1] + self.epoch_us
        return list(zip((begins_us / 1e6).tolist(), (ends_us / 1e6).tolist(), strict=True))

    def time_of(self, step: int) -> str | None:
        """When that step began, in ISO 8601."""
        place = int(np.searchsorted(self.steps.number, step))
        if self.epoch_us is None or place == len(self.steps):
            return None
        return time_of_day((self.epoch_us + int(self.steps.begin_us[place])) / 1e6)

    def end_time(self) -> str | None:
        is_known = self.epoch_us is not None and len(self.steps)
        return time_of_day(((self.epoch_us or 0) + int(self.steps.end_us[-1])) / 1e6) if is_known else None


def counted_steps(number: Array, end_s: Array, mean_s: Array, measured: Array) -> Steps:
    """Steps of which only the length is known. Where a row stands for several, it is the last, at their mean length."""
    end_us = (np.asarray(end_s, float) * 1e6).astype(np.int64)
    length_us = np.maximum(1e6 * np.asarray(mean_s, float), 1).astype(np.int64)
    phase_us, zeros = np.zeros((len(number), len(PHASES)), np.int64), np.zeros(len(number), np.int64)
    phase_us[:, PHASES.index("outside")] = length_us
    return Steps(number, end_us - length_us, end_us, zeros, measured, zeros.astype(bool), phase_us, zeros)


def time_of_day(epoch_s: float) -> str | None:
    try:
        return datetime.fromtimestamp(epoch_s).astimezone().isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):  # a damaged record
        return None


def _by_level(levels: Array) -> Array:
    """A group for each level. The levels of a group lie close together."""
    width = max(math.log(SMALLEST_FACTOR), float(np.ptp(levels)) / (_MOST_STRETCHES - 1))
    lowest = [levels.min()]
    for level in np.sort(levels):
        if level - lowest[-1] > width:
            lowest.append(level)
    return np.searchsorted(lowest, levels, "right")
