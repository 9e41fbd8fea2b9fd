"""Where bytes of a timeline were lost, nobody counted their steps. So the numbers of all later steps are unknown."""

from __future__ import annotations

from dataclasses import replace

from ...core.findings import Finding
from ...recording.history import StepHistory
from ...recording.recording import Recording


def first_unknown_step(recording: Recording | None) -> int | None:
    """The first step after the loss, as the steps that did arrive are counted."""
    if recording is None or recording.lost_at_us is None:
        return None
    steps = recording.steps
    return int(steps.number[steps.end_us <= recording.lost_at_us].max(initial=-1)) + 1


def without_unknown_steps(finding: Finding, first_unknown: int | None, history: StepHistory | None) -> Finding:
    """Times of day take the place of such numbers."""
    if first_unknown is None:
        return finding
    if finding.until_step is not None and finding.until_step > first_unknown:
        time = history.time_of(finding.until_step) if history else None
        ending = f"It ended at {time}." if time else "It ended later."
        finding = replace(finding, until_step=None, summary=f"{finding.summary} {ending}")
    if finding.from_step is not None and finding.from_step >= first_unknown:
        finding = replace(finding, from_step=None)
    return finding
