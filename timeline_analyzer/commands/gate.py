"""`--fail-on`: a run passes only if it could be judged, and shows no finding that is grave enough."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..core.finding_ids import FindingId
from ..core.findings import Severity
from .arguments import fails
from .printing.output import say

if TYPE_CHECKING:
    from ..analysis import Study

_ADVICE_FOR_A_RUN = "To judge the log alone, record with --no-timeline, or give `analyze` only job.log"


def gate_status(result: Study | None, fail_on: Severity | None) -> int:
    """The exit status. `result` is None if the run could not be analysed.

    A finding is in the report already. Any other reason to fail is printed here.
    """
    if fail_on is None:
        return 0
    if result and any(fails(finding, fail_on) for finding in result.analysis.findings):
        return 1
    gap = _missing_evidence(result) if result else "the run could not be analysed"
    if gap is None:
        return 0
    say(f"--fail-on {fail_on} fails, because {gap}")
    return 1


def _missing_evidence(result: Study) -> str | None:
    """Why a lack of findings does not show that the job is healthy."""
    evidence = result.diagnosis.evidence
    if evidence.replay or any(finding.id == FindingId.COMPUTE_BOUND for finding in result.analysis.findings):
        return None
    if evidence.recording:
        holder = "the traces hold" if evidence.profile else "the timeline holds"
        return f"{holder} no step that could be measured"
    if result.record is None:
        return None if _has_text(result) else "the log is empty"
    if result.record.no_timeline:
        return None
    if evidence.step_times and evidence.step_times.steps:
        return f"no step was profiled, so nothing shows where the time goes. {_ADVICE_FOR_A_RUN}"
    return f"the run recorded no training step. {_ADVICE_FOR_A_RUN}"


def _has_text(result: Study) -> bool:
    from ..logs.facts import Damage

    without_text = (Damage.EMPTY, Damage.BINARY, Damage.UNREADABLE)
    return any(result.facts.damage.get(file) not in without_text for file in result.facts.files)
