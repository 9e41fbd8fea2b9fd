"""Checkpoints and evaluations that the recorder has seen: who makes them, where, how often, and at what cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.finding_ids import FindingId
from ...core.stacks import Frame
from ...core.units import counted, format_ms, format_names, format_ranks
from ...recording.columns import Array
from ...recording.history import StepHistory
from ...recording.phases import CHECKPOINT, WORK, PhaseRecord
from ...recording.steps import Steps
from ...replay.named_pauses import events_of, pause_costs_s
from ..faults import Fault, Measured, Words
from ..job import Job
from ..pricing import NOTE_SHARE
from ..rhythm import period_of, rough_period_of

_STEPS_SHOWN = 6


@dataclass(frozen=True, kw_only=True, eq=False)
class NamedPauses:
    phase: int
    count: int
    seconds: float  # of all of them
    steps: list[int]  # that have one, as far as single steps were kept
    period: int | None
    is_period_rough: bool
    ranks: list[int]  # that do the work; empty if most do
    place: Frame | None
    row_numbers: Array  # of the rows that have one
    row_costs_s: Array

    @property
    def is_checkpoint(self) -> bool:
        return self.phase == CHECKPOINT

    def in_words(self) -> str:
        """As in "4 checkpoints, one every 25 steps, written by rank 0 at train.py:91"."""
        how_often = f", one {self._every}" if self.period else ""
        return f"{counted(self.count, WORK[self.phase])}{how_often}, {self._by_whom}"

    def words(self, job: Job) -> Words:
        what = "a checkpoint" if self.is_checkpoint else "an evaluation"
        when = self._every if self.period else "once" if self.count == 1 else f"{self.count:,} times"
        length = format_ms(1e3 * self.seconds / self.count)
        lines = [f"in all, {counted(self.count, WORK[self.phase])} took {format_ms(1e3 * self.seconds)}"]
        if self.steps:
            lines.append(f"it comes before step {format_names(self.steps, _STEPS_SHOWN)}")
        summary = f"The job pauses for {length} {when}, for {what}, {self._by_whom}."
        return Words(summary, lines, f"{self._advice(job)} Network options will not help.")

    @property
    def _every(self) -> str:
        return f"{'about every' if self.is_period_rough else 'every'} {self.period:,} steps"

    @property
    def _by_whom(self) -> str:
        who = format_ranks(self.ranks) if self.ranks else "all ranks"
        return f"{'written' if self.is_checkpoint else 'run'} by {who}" + (f" at {self.place}" if self.place else "")

    def _advice(self, job: Job) -> str:
        framework = job.context.framework
        if self.is_checkpoint:
            return framework.cheaper_checkpoints
        sharing = " The other ranks stand idle meanwhile, so divide its data among all ranks." if self.ranks else ""
        return framework.cheaper_evaluation + sharing


def find_named_pauses(record: PhaseRecord | None) -> list[NamedPauses]:
    if record is None:
        return []
    return [_measure(record, phase, costs_s) for phase, costs_s in pause_costs_s(record.rows).items() if costs_s.any()]


def _measure(record: PhaseRecord, phase: int, costs_s: Array) -> NamedPauses:
    rows = record.rows
    events = events_of(rows, phase)
    has_one = (events > 0) | (costs_s > 0)
    steps = rows.number[has_one & (rows.count == 1)]
    # The single steps of a long job are a sample, and so are the distances between their pauses.
    is_whole = np.append(True, np.logical_and.accumulate(rows.count == 1)[:-1])[has_one & (rows.count == 1)]
    exact = period_of(steps[is_whole]) or _period_of_two(steps, int(rows.count.sum()))
    rough = rough_period_of(np.repeat(rows.number, events.astype(np.int64)))
    own_s = rows.work_s[:, :, phase].sum(axis=0, dtype=float)
    ranks = record.ranks[own_s >= own_s.max() / 2].tolist()
    return NamedPauses(
        phase=phase,
        count=max(int(events.sum()), 1),
        seconds=float(costs_s.sum()),
        steps=steps.tolist(),
        period=exact or rough,
        is_period_rough=not exact,
        ranks=ranks if 2 * len(ranks) <= record.world else [],
        place=record.places.get(phase),
        row_numbers=rows.number[has_one],
        row_costs_s=costs_s[has_one],
    )


def _period_of_two(steps: Array, all_steps: int) -> int | None:
    """Steps 25 and 50 of a job of 75 steps at most."""
    is_regular = len(steps) == 2 and steps[1] == 2 * steps[0] and all_steps <= 3 * steps[0]
    return int(steps[0]) if is_regular else None


def without_named_pauses(history: StepHistory, pauses: Sequence[NamedPauses]) -> StepHistory:
    """They have their own findings. So they must neither raise a level, nor count as pauses of unknown cause."""

    def shortened(steps: Steps, counts: Array) -> Steps:
        cost_us = np.zeros(len(steps))
        for kind in pauses if len(steps) else ():
            places = np.minimum(np.searchsorted(steps.number, kind.row_numbers), len(steps) - 1)
            later_steps = steps.number[places] - kind.row_numbers
            is_inside = (later_steps >= 0) & (later_steps < counts[places])
            np.add.at(cost_us, places[is_inside], 1e6 * kind.row_costs_s[is_inside])
        cost_us = np.minimum(cost_us / counts, steps.length_us - 1)
        return replace(steps, begin_us=steps.begin_us + cost_us.astype(np.int64))

    steps = shortened(history.steps, history.counts_of(history.steps))
    return replace(history, steps=steps, profiled=shortened(history.profiled, np.ones(len(history.profiled))))


def named_pause_faults(pauses: Sequence[NamedPauses], record: PhaseRecord) -> list[Fault]:
    if not pauses:
        return []
    rows = record.rows
    plain = rows[rows.is_plain]
    in_plain_s = sum(kind.row_costs_s[np.isin(kind.row_numbers, plain.number)].sum() for kind in pauses)
    # With a rhythm, the pauses that the record happens to hold do not matter.
    costs_ms = [1e3 * kind.seconds / (kind.count * kind.period if kind.period else rows.count.sum()) for kind in pauses]
    step_ms = plain.per_step_ms(np.array(plain.length_s.sum() - in_plain_s)) + sum(costs_ms)
    return [
        Fault(
            id=FindingId.SLOW_STEPS,
            facts=kind,
            cause=WORK[kind.phase],
            ranks=kind.ranks,
            # Nothing shows that a single pause comes again.
            measured=Measured(step_ms, step_ms - cost_ms, None, "critical" if kind.count > 1 else "warning", True),
        )
        for kind, cost_ms in zip(pauses, costs_ms, strict=True)
        if len(plain) and cost_ms >= NOTE_SHARE * step_ms
    ]
