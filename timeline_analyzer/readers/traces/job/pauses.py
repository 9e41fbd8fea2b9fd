"""Sets aside a rare pause among the profiled steps. One checkpoint would else read as a delay in every step."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ....recording.columns import Array
from ....recording.profile import MOST_RARE_PAUSES, WORK_PHASES, ProfiledPause
from ....recording.steps import PHASES, find_pauses
from ..rank.clocks import Clocks
from .division import Division
from .matching import Matching

# With fewer steps, no step is known to be the usual one.
_FEWEST_STEPS = 5


def without_rare_pauses(matching: Matching, division: Division) -> tuple[Division, list[ProfiledPause]]:
    """A step that takes twice the usual time, or more, is no longer measured. Frequent ones stay."""
    steps = division.steps
    measured = np.flatnonzero(steps.measured)
    if len(measured) < _FEWEST_STEPS:
        return division, []
    usual_us = float(np.median(steps.length_us[measured]))
    pause_us = find_pauses(steps.length_us[measured], usual_us)
    is_pause = pause_us >= usual_us
    if not 0 < is_pause.sum() <= MOST_RARE_PAUSES:
        return division, []

    usual = measured[~is_pause]
    clocks = [partial(_phase_us, phase) for phase in range(len(WORK_PHASES))]
    work_us = np.array([division.elapsed_us(matching, clock) for clock in clocks])  # by phase, rank and step
    extra_us = work_us - np.median(work_us[:, :, usual], axis=2, keepdims=True)
    transfer_us = steps.phase_us[:, PHASES.index("transfer")]
    pauses = []
    for step, length_us in zip(measured[is_pause], pause_us[is_pause], strict=True):
        pause = ProfiledPause(step=int(steps.number[step]), ms=float(length_us) / 1e3, ranks=[], phase=None)
        busy = np.flatnonzero(extra_us[:, :, step].sum(axis=0) >= length_us / 2)
        if len(busy):
            phase: str | None = WORK_PHASES[int(extra_us[:, busy, step].sum(axis=1).argmax())]
            phase = phase if matching.traces[0].rank.shows_phases else None
            pause = replace(pause, ranks=sorted(matching.traces[index].number for index in busy.tolist()), phase=phase)
        elif transfer_us[step] - np.median(transfer_us[usual]) >= length_us / 2:
            pause = replace(pause, phase="transfer")
        pauses.append(pause)
    return replace(division, steps=replace(steps, measured=np.isin(np.arange(len(steps)), usual))), pauses


def _phase_us(phase: int, clocks: Clocks, times_us: Array) -> Array:
    return clocks.phase_us(phase, times_us)
