"""A job that called hvd.init() several times. The report is of the last timeline, and this speaks for the others."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.findings import SEVERITIES, Finding
from ...core.units import counted, format_ms

_LISTED = 8


class EarlierAttempt(Struct, frozen=True):
    name: str  # of its folder
    steps: int | None  # None if its timeline could not be read
    findings: Sequence[Finding] = ()

    @property
    def worst(self) -> Finding | None:
        """Only a fault with a cost is its own. The log and the hosts belong to the whole run."""
        faults = [found for found in self.findings if found.cost_ms_per_step and found.severity != "note"]
        return min(faults, key=lambda found: SEVERITIES.index(found.severity), default=None)


def about_earlier_attempts(attempts: Sequence[EarlierAttempt]) -> Finding:
    """It is as grave as their worst fault, so that a short last attempt cannot clear the run."""
    severities = [attempt.worst.severity for attempt in attempts if attempt.worst]
    faulty_first = sorted(attempts, key=lambda attempt: attempt.worst is None)
    summary = f"The job called hvd.init() {len(attempts) + 1} times, and this report is of the last."
    if severities:
        summary += f" {counted(len(severities), 'earlier attempt')} had a fault."
    lines = [_in_words(attempt) for attempt in faulty_first[:_LISTED]]
    if len(attempts) > _LISTED:
        lines.append(f"and {len(attempts) - _LISTED} more")
    return Finding(
        id=FindingId.EARLIER_ATTEMPTS,
        severity=min(severities, key=SEVERITIES.index, default="note"),
        summary=summary,
        evidence=lines,
        advice=f"Each has a folder in the run folder: `hvd-timeline analyze RUN/{faulty_first[0].name}`.",
    )


def _in_words(attempt: EarlierAttempt) -> str:
    if attempt.steps is None:
        return f"{attempt.name} has no timeline to judge"
    words = f"{attempt.name} has {counted(attempt.steps, 'step')}"
    if fault := attempt.worst:
        words += f", and {fault.id} cost {format_ms(fault.cost_ms_per_step or 0)} a step"
    return words
