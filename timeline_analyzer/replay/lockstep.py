"""Replays the light record. The ranks meet in each step, so a step is its slowest rank's work, plus the least wait.

Say that three ranks work for 100, 100 and 180 ms, and the last of them still waits for 5 ms. The step takes 185 ms.
If 50 ms of that rank's work are garbage collection, the step without it takes 135 ms. So the collection costs 50 ms.

The faults are cured one after the other, so their costs add up: collections, late ranks, input, and uneven work.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from ..recording.columns import Array
from ..recording.phases import EVALUATION, FORWARD, GC, INPUT, PASSES, PAUSES, PhaseRecord
from .named_pauses import is_part_of_each_step

# A rank is late if it needs this share of a step more than its peers, and by this many standard errors.
_LATE_SHARE, _STANDARD_ERRORS = 0.025, 4
# Of summed rows, a cure gains the share that it gains in single steps, if at least this many of those show it.
_FEWEST_SINGLE_STEPS = 3


@dataclass(frozen=True)
class Lateness:
    columns: Array  # of the late ranks
    ms: float  # what a step gains if they are on time
    steps: int  # in which the others wait for one of them
    single_steps: int
    usual_ms: Array  # what they should take, for each phase


class Unevenness(Struct, frozen=True):
    ms: float
    compute_share: float  # of the differences between the ranks
    excess_s: Array  # for each single step and rank, its work beyond the ranks' mean


class Lockstep:
    """`earlier` is that of a faster level. Only against that can ranks with different work be late."""

    def __init__(self, record: PhaseRecord, earlier: Lockstep | None = None) -> None:
        self.record, rows = record, record.rows
        self._is_single = rows.count == 1
        work_s = rows.work_s.copy()
        if is_part_of_each_step(rows, EVALUATION):
            work_s[:, :, FORWARD] += work_s[:, :, EVALUATION]
        work_s[:, :, PAUSES] = 0  # they are priced over the whole run
        self.work_ms = self._mean_ms(work_s)  # for each rank and phase
        self.wait_ms = self._mean_ms(rows.wait_s)
        self.least_wait_ms = self._least_wait_ms()

        usual_ms = self._usual_ms(earlier.work_ms if earlier else None)
        # A pipeline's stages are taken to be balanced by their schedule.
        stage_ms = usual_ms.sum(axis=1)
        self._head_start_s = rows.count[:, None] * (stage_ms.max() - stage_ms) / 1e3
        self.step_ms = rows.per_step_ms(self._slowest_s(work_s)) + self.least_wait_ms

        self.gc_s = self._cure(work_s, [GC])  # for each row
        self.late = self._cure_late_ranks(work_s, usual_ms)
        if earlier and record.has_sends:  # a stage that had time to spare delays the others by less
            rise_ms = self.measured_ms - earlier.measured_ms - max(self.gc_ms - earlier.gc_ms, 0)
            self.late = replace(self.late, ms=min(self.late.ms, max(rise_ms, 0)))
        self.input_work_ms = self._mean_ms(work_s)[:, INPUT]  # of each rank, once none is late
        self.input_ms: float = rows.per_step_ms(self._cure(work_s, INPUT))
        self.input_rise_ms: float = self.input_ms - earlier.input_ms if earlier else 0
        self.uneven = self._unevenness(work_s)

    @property
    def steps(self) -> int:
        return int(self.record.rows.count.sum())

    @property
    def measured_ms(self) -> float:
        return self.record.rows.per_step_ms(self.record.rows.length_s)

    @property
    def gc_ms(self) -> float:
        return self.record.rows.per_step_ms(self.gc_s)

    @property
    def faults_ms(self) -> float:
        return self.gc_ms + self.late.ms + self.input_ms + self.uneven.ms

    def _mean_ms(self, seconds: Array) -> Array:
        mean_ms: Array = 1e3 * seconds.sum(axis=0, dtype=float) / self.record.rows.count.sum()
        return mean_ms

    def _least_wait_ms(self) -> float:
        """What even the last rank waits: the transfers that no compute hides. A sum hides who was last in each step."""
        rows = self.record.rows
        is_used = self._is_single | (self._is_single.sum() < _FEWEST_SINGLE_STEPS)
        return 1e3 * float(rows.wait_s.min(axis=1)[is_used].sum(dtype=float)) / int(rows.count[is_used].sum())

    def _usual_ms(self, earlier_ms: Array | None) -> Array:
        """For each rank and phase, what it should take."""
        if not self.record.has_sends:
            return np.broadcast_to(_median_low(self.work_ms), self.work_ms.shape)
        if earlier_ms is None or earlier_ms.shape != self.work_ms.shape:
            return self.work_ms
        usual_ms: Array = np.maximum(earlier_ms + _median_low(self.work_ms - earlier_ms), 0)
        return usual_ms

    def _slowest_s(self, work_s: Array) -> Array:
        slowest_s: Array = (work_s.sum(axis=2, dtype=float) + self._head_start_s).max(axis=1)
        return slowest_s

    def _cure(self, work_s: Array, phases: list[int]) -> Array:
        """Takes these phases out of `work_s`, and returns what each row gains."""
        before_s, removed_s = self._slowest_s(work_s), work_s[:, :, phases].sum(axis=(1, 2), dtype=float)
        work_s[:, :, phases] = 0
        saved_s: Array = before_s - self._slowest_s(work_s)
        # A sum does not show whether the ranks stopped in the same steps, or one after the other.
        is_telling = self._is_single & (removed_s > 0)
        if is_telling.sum() >= _FEWEST_SINGLE_STEPS:
            share = saved_s[is_telling].sum() / removed_s[is_telling].sum()
            saved_s = np.where(self._is_single, saved_s, np.maximum(saved_s, share * removed_s))
        return saved_s

    def _cure_late_ranks(self, work_s: Array, usual_ms: Array) -> Lateness:
        rows, own_ms = self.record.rows, self._mean_ms(work_s)
        usual_ms = np.where(np.arange(usual_ms.shape[1]) == GC, 0, usual_ms)
        step_work_ms = 1e3 * (work_s.sum(axis=2, dtype=float) + self._head_start_s) / rows.count[:, None]
        means_ms = np.average(step_work_ms, axis=0, weights=rows.count)
        excess_ms = means_ms - _median_low(means_ms)
        is_usual = excess_ms <= 0
        beyond_ms = step_work_ms - step_work_ms[:, is_usual].mean(axis=1, keepdims=True)
        error_ms = beyond_ms.std(axis=0) / np.sqrt(max(len(rows) - 1, 1))
        late = np.flatnonzero(excess_ms >= np.maximum(_LATE_SHARE * self.step_ms, _STANDARD_ERRORS * error_ms))

        before_s = self._slowest_s(work_s)
        is_last = np.isin(step_work_ms[self._is_single].argmax(axis=1), late)
        for column in late.tolist():
            more_ms = np.maximum(own_ms[column] - usual_ms[column], 0)
            removed_ms = more_ms * min(excess_ms[column] / max(more_ms.sum(), 1e-9), 1)
            work_s[:, column] *= 1 - removed_ms / np.maximum(own_ms[column], 1e-9)
        saved_ms = rows.per_step_ms(before_s - self._slowest_s(work_s))
        of_the_late_ms = usual_ms[late].mean(axis=0) if len(late) else usual_ms[0]
        return Lateness(late, saved_ms, int(is_last.sum()), len(is_last), of_the_late_ms)

    def _unevenness(self, work_s: Array) -> Unevenness:
        """Against the same work shared out evenly. What a rank always needs more than the others stays."""
        singles_s = work_s[self._is_single]
        if not len(singles_s) or self.record.has_sends:
            return Unevenness(0, 0, np.zeros((0, work_s.shape[1])))
        own_s = singles_s.sum(axis=2, dtype=float)
        excess_s, compute_s = _beyond_the_means(own_s), _beyond_the_means(singles_s[:, :, PASSES].sum(axis=2))
        saved_s = own_s.max(axis=1) - (own_s - excess_s).max(axis=1)
        share = float((compute_s * excess_s).sum() / max((excess_s**2).sum(), 1e-18))
        return Unevenness(max(1e3 * float(saved_s.mean()), 0), share, excess_s)


def _median_low(values: Array) -> Array:
    """Over the ranks. Of two ranks, it is the quicker one's."""
    median: Array = np.quantile(values, 0.5, axis=0, method="lower")
    return median


def _beyond_the_means(seconds: Array) -> Array:
    """Without each rank's own mean, and without each step's."""
    seconds = seconds - seconds.mean(axis=0)
    beyond_s: Array = seconds - seconds.mean(axis=1, keepdims=True)
    return beyond_s
