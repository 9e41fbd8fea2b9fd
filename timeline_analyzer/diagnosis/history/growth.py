"""Steps that take longer and longer. That has no single onset, and other causes than a jump has."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import format_ms
from ...recording.columns import Array
from ...recording.history import StepHistory, Stretch
from ...recording.steps import Steps
from ..faults import Fault, Measured, Onset, Words
from ..job import Job
from .logged_input import because_of_input

_FEWEST_ROWS, _MOST_POINTS = 8, 200
# The step must have grown by this share, and by this many times the usual distance of a step from the line.
_GROWN_SHARE, _DEVIATIONS = 0.15, 8
# Each third of the line's rise must show at least this share of itself. A single jump leaves two thirds flat.
_LEAST_SHARE_OF_A_THIRD = 0.3
_ADVICE = (
    "Look for something that piles up: tensors that are kept from step to step, such as a loss that is not detached; "
    "a host's memory that fills; a graph that gains operations; samples that get longer by design. "
    "If a restart from a checkpoint brings the first speed back, it lies in the process. Network options will not help."
)


class Growth(Struct, frozen=True):
    first_step: int
    last_step: int
    first_ms: float
    last_ms: float

    def words(self, job: Job) -> Words:
        each_ms = (self.last_ms - self.first_ms) / (self.last_step - self.first_step)
        steps = 1 if each_ms >= 1 else 1000
        return Words(
            summary=f"The steps take longer and longer: {format_ms(self.first_ms)} at step {self.first_step:,}, "
            f"and {format_ms(self.last_ms)} at step {self.last_step:,}.",
            evidence=[
                f"the time grows by {format_ms(steps * each_ms)} in {'each step' if steps == 1 else '1,000 steps'}"
            ],
            advice=_ADVICE,
        )


def find_growth(history: StepHistory, stretches: Sequence[Stretch]) -> Fault | None:
    """The step time is flat up to some step, or not at all, and then follows a rising line."""
    steps = Steps.join([stretch.steps for stretch in stretches]) if stretches else Steps.none()
    if len(steps) < _FEWEST_ROWS:
        return None
    order = np.argsort(steps.number)
    levels_ms = np.concatenate([np.full(len(one.steps), np.median(one.steps.length_us) / 1e3) for one in stretches])
    number, step_ms, level_ms = (_thinned(column[order]) for column in (steps.number, steps.length_us / 1e3, levels_ms))
    starts = range(0, max(len(number) - _FEWEST_ROWS, 0) + 1, max(len(number) // 40, 1))
    lines = {start: _line_from(start, number, step_ms) for start in starts}
    errors_ms = {start: float(np.abs(line - step_ms).mean()) for start, line in lines.items()}
    # A line that starts later has one more freedom, so it must fit clearly better.
    start = min(errors_ms, key=lambda start: errors_ms[start] * (1.3 if start else 1))
    first_ms, last_ms = float(lines[start][0]), float(lines[start][-1])
    is_large = last_ms - first_ms >= max(_GROWN_SHARE * first_ms, _DEVIATIONS * errors_ms[start])
    fits_better = errors_ms[start] < np.abs(level_ms - step_ms).mean()
    if not (first_ms > 0 and is_large and fits_better and _rises_throughout(step_ms[start:], lines[start][start:])):
        return None
    first, last = int(number[start]), int(number[-1])
    fault = Fault(
        id=FindingId.SLOWDOWN,
        severity="warning",
        cause="growth",
        facts=Growth(first, last, first_ms, last_ms),
        measured=Measured(last_ms, first_ms, gravest="warning", has_own_steps=True),
        onset=Onset(from_step=first, from_time=history.time_of(first)) if start else Onset(),
    )
    few = max(len(steps) // 10, 1)
    earlier_ms, later_ms = (history.input_ms(steps[order[part]]) for part in (slice(few), slice(-few, None)))
    return because_of_input(fault, earlier_ms, later_ms, last_ms - first_ms) or fault


def _thinned(values: Array) -> Array:
    """Medians of neighbours, which also take single pauses out."""
    return np.array([np.median(part) for part in np.array_split(values, min(len(values), _MOST_POINTS))])


def _line_from(start: int, number: Array, step_ms: Array) -> Array:
    since = np.maximum(number - number[start], 0)
    line: Array = np.polyval(np.polyfit(since, step_ms, 1), since)
    return line


def _rises_throughout(step_ms: Array, line_ms: Array) -> bool:
    rises_ms, due_ms = (np.diff([np.median(part) for part in np.array_split(ms, 4)]) for ms in (step_ms, line_ms))
    return bool((rises_ms >= _LEAST_SHARE_OF_A_THIRD * due_ms).all())
