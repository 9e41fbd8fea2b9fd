"""Whether a job that has recorded nothing for a while is hung, where its ranks could not be asked."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from ..core.units import format_ms
from ..logs.facts import Kind
from ..recording.steps import Steps
from .evidence import Evidence
from .load.late_reason import Reason, reasons

# A silence counts from this long, from this many usual steps, and from this factor on the job's longest pause so far.
SHORTEST_MS, _STEPS, _PAUSE_FACTOR = 10_000, 8, 1.5
# With no step to compare with, Horovod's own patience: ranks can start their first step far apart.
WITHOUT_STEPS_MS = 60_000
# A first checkpoint or evaluation can take minutes, but seldom longer than this.
SURELY_HUNG_S = 600.0
_LATEST_STEPS = 100


class Silence(Struct, frozen=True):
    ms: float
    step: int | None  # the one that does not end; None before the first
    evidence: list[str]
    reason: Reason | None


def long_silence(evidence: Evidence) -> Silence | None:
    context, recording, history = evidence.context, evidence.recording, evidence.history
    if context.is_examined:
        return None
    if context.silent_s is None or evidence.facts[Kind.TIMELINE_STOPPED] or evidence.samples.full_disks:
        return None
    silent_ms = context.silent_s * 1e3
    if recording and recording.has_cycle_marks:  # then the timeline grows even in a hang
        silent_ms += (recording.end_us - (recording.last_collective_end_us or 0)) / 1e3
    steps = history.steps if history else Steps.none()
    lengths_ms = steps.length_us[steps.measured | steps.interrupted] / 1e3
    if not len(lengths_ms):
        return Silence(silent_ms, None, [], _reason(evidence, silent_ms)) if silent_ms > WITHOUT_STEPS_MS else None
    usual_ms, longest_ms = float(np.median(lengths_ms[-_LATEST_STEPS:])), float(np.max(lengths_ms))
    if silent_ms <= max(SHORTEST_MS, _STEPS * usual_ms, _PAUSE_FACTOR * longest_ms):
        return None
    line = f"a step takes {format_ms(usual_ms)}, and the longest so far took {format_ms(longest_ms)}"
    return Silence(silent_ms, int(steps.number[-1]) + 1, [line], _reason(evidence, silent_ms))


def _reason(evidence: Evidence, silent_ms: float) -> Reason | None:
    if not evidence.samples:
        return None
    end_s = evidence.samples.span[1]
    return next(reasons(evidence.samples.load([(end_s - silent_ms / 1e3, end_s)]), late_share=1), None)
