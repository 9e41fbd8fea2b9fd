"""How a job's work changes with its size. Times and counts of steps do not show that, so the user is asked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..core.finding_ids import FindingId
from ..core.findings import Finding, plain_note
from .scaling import Measurement, Reading, read_scaling

# The ranks share one fixed amount, or each rank brings its own.
Work = Literal["fixed", "per-rank"]


@dataclass(frozen=True)
class WorkQuestion:
    usual: Work  # the measurements were made with this answer
    question: str
    conditions: dict[Work, str]  # each completes "If ..."

    @property
    def other(self) -> Work:
        return "per-rank" if self.usual == "fixed" else "fixed"

    def measurements_if(self, work: Work, measurements: Sequence[Measurement]) -> list[Measurement]:
        if work == self.usual:
            return list(measurements)
        power = 1 if work == "per-rank" else -1
        return [replace(rung, throughput=rung.throughput * rung.ranks**power) for rung in measurements]

    def unanswered(self, measurements: Sequence[Measurement]) -> tuple[Reading, Finding]:
        """The reading by the usual answer, and the question. A loss that rests on that answer says so."""
        usual = read_scaling(measurements)
        other = read_scaling(self.measurements_if(self.other, measurements))
        sure = {finding.id for finding in other.findings if finding.severity != "note"}
        findings = [self._with_condition(finding, finding.id in sure) for finding in usual.findings]
        answers = [
            f"If {self.conditions[work]}, {reading.points[-1].ranks:,} ranks reach {reading.points[-1].efficiency:.0%}."
            for work, reading in ((self.usual, usual), (self.other, other))
        ]
        advice = f"Answer with --work {self.usual} for the first, or --work {self.other} for the second."
        question = plain_note(FindingId.EQUAL_WORK_ASSUMED, " ".join([self.question, *answers]), advice)
        return replace(usual, findings=findings), question

    def _with_condition(self, finding: Finding, is_sure: bool) -> Finding:
        severity = "warning" if finding.severity == "critical" and not is_sure else finding.severity
        return replace(finding, severity=severity, summary=f"If {self.conditions[self.usual]}: {finding.summary}")


OF_TIMES = WorkQuestion(
    "fixed",
    "Does the work grow with the job? Times alone do not show that.",
    {"fixed": "every size did the same work", "per-rank": "each rank ran its own epoch"},
)
OF_STEPS = WorkQuestion(
    "per-rank",
    "Does the global batch grow with the job? A count of steps does not show that.",
    {"per-rank": "each rank keeps its batch size", "fixed": "the global batch stays the same"},
)
OF_A_BATCH = WorkQuestion(
    "per-rank",
    "Is the batch that of one rank, or of the whole job? Its heading does not say.",
    {"per-rank": "the batch is that of one rank", "fixed": "the batch is that of the whole job"},
)
OF_A_RATE = WorkQuestion(
    "fixed",
    "Is the rate that of the whole job, or of one rank? The log does not say.",
    {"fixed": "the rate is that of the whole job", "per-rank": "the rate is that of one rank"},
)
