"""Judges the steps of a job's present level, among its latest ones."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.context import JobContext
from ..core.libraries import under_libraries
from ..diagnosis.diagnose import Diagnosis, diagnose
from ..diagnosis.level import Level
from ..diagnosis.pricing import FEW_STEPS
from ..host_state.samples import Samples
from ..logs.facts import LogFacts
from ..readers.following import Window
from ..readers.standstill import Standstill
from ..recording.bursts import SMALLEST_FACTOR
from ..recording.columns import Array
from ..recording.steps import Steps

# Slow steps at the end may be the start of a new level. Up to this many wait until that is known.
_UNDECIDED_STEPS = 9
# One or two steps that are this much longer than all others are no fault: checkpoints are such. Three are.
_PAUSE_FACTOR, _FEWEST_PAUSES = 1.5, 3


@dataclass(frozen=True)
class Around:
    """All that is known beside the steps."""

    context: JobContext
    facts: LogFacts
    samples: Samples
    usual: Level | None  # the fastest level so far
    longest_step: Steps  # of the whole run, which a silence must outlast
    standstill: Standstill


def judge(window: Window | None, first: int, stop: float, around: Around) -> Diagnosis:
    """Of the steps from `first` up to `stop`."""
    recording, history, phases = None, None, None
    if window:
        steps = window.history.steps
        steps = steps[steps.number < stop]
        chosen = _without_pauses(steps, steps.measured & (steps.number >= first), may_go_on=stop == math.inf)
        judged = replace(steps, measured=chosen, interrupted=steps.interrupted | (steps.measured & ~chosen))
        longest = around.longest_step[around.longest_step.number < steps.number.min(initial=1 << 62)]
        longest = replace(longest, measured=longest.measured & False, interrupted=longest.measured | True)
        history = replace(window.history, steps=Steps.join([longest, judged]))
        phases = window.phases and window.phases.of_steps(steps.number[chosen])
        if recording := window.recording:
            table = recording.table
            kept = np.isin(table.steps.number, steps.number[chosen]) if table else chosen
            recording = replace(recording, table=table.of_steps(kept) if table and kept.any() else None)
    context = around.context
    if window:
        context = replace(context, framework=under_libraries(context.framework, window.libraries))
    if recording and (recording.ranks or 0) > (context.ranks or 0):
        context = replace(context, ranks=recording.ranks)
    return diagnose(
        recording,
        around.facts,
        context,
        history=history,
        phases=phases if phases and len(phases.rows) else None,
        samples=around.samples,
        as_one_stretch=True,
        usual=around.usual,
        snapshot=around.standstill.snapshot,
        raised=around.standstill.raised,
    )


def may_be_rising(window: Window | None, first: int) -> bool:
    """Whether the latest steps are slower than the earlier ones of the level that began with step `first`."""
    steps = window.history.steps if window else Steps.none()
    lengths_us = steps.length_us[steps.measured & (steps.number >= first)]
    earlier_us, latest_us = lengths_us[:-_UNDECIDED_STEPS], lengths_us[-_UNDECIDED_STEPS:]
    return len(earlier_us) >= FEW_STEPS and bool(latest_us.mean() > SMALLEST_FACTOR * earlier_us.mean())


def _without_pauses(steps: Steps, chosen: Array, may_go_on: bool) -> Array:
    places = np.flatnonzero(chosen)
    if len(places) >= FEW_STEPS:
        factor = steps.length_us[places] / np.median(steps.length_us[places])
        slow_at_the_end = int(np.argmin(factor[::-1] > SMALLEST_FACTOR))
        if may_go_on and 0 < slow_at_the_end <= _UNDECIDED_STEPS:
            places, factor = places[:-slow_at_the_end], factor[:-slow_at_the_end]
        places = places[factor <= _PAUSE_FACTOR * np.sort(factor)[-_FEWEST_PAUSES:].min()]
    return np.isin(np.arange(len(steps)), places if len(places) >= FEW_STEPS else [])
