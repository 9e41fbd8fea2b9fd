"""Sets aside the steps in which a program was compiled. Each rank takes another time for that, and none is late."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....recording.profile import Compilation
from .division import Division
from .matching import Matching

# A compilation of less than this share of its step hardly changes that step.
_LONG_SHARE = 0.1


def without_compilations(matching: Matching, division: Division) -> tuple[Division, list[Compilation]]:
    """The ranks compile at the same time. So each step has the compilations of the rank that took longest."""
    steps = division.steps
    longest: dict[int, list[Compilation]] = {}
    for trace in matching.traces:
        for step in np.flatnonzero(np.isin(trace.step, [own.step for own in trace.rank.compilations])).tolist():
            own = [entry for entry in trace.rank.compilations if entry.step == trace.step[step]]
            longest[step] = max(longest.get(step, []), own, key=_total_ms)
    measured = steps.measured.copy()
    for step, entries in longest.items():
        measured[step] &= 1e3 * _total_ms(entries) < _LONG_SHARE * steps.length_us[step]
    found = [replace(entry, step=int(steps.number[step])) for step in sorted(longest) for entry in longest[step]]
    return replace(division, steps=replace(steps, measured=measured)), found


def _total_ms(compilations: list[Compilation]) -> float:
    return sum(entry.ms for entry in compilations)
