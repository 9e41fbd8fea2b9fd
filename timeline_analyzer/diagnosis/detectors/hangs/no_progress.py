"""A job that has fallen silent, where nothing shows that one rank holds the others up."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ...evidence import Evidence
from ...faults import Fault, Onset, Words
from ...silence import long_silence
from .stalled_rank import detect as detect_stall

# A first checkpoint or evaluation can take minutes, but seldom longer than this.
_SURELY_HUNG_MS = 600_000
_ADVICE = (
    "See what the ranks are doing: `py-spy dump --pid PID` on each host. A first checkpoint or evaluation ends by "
    "itself. If they all wait in a collective, check the hosts and the link between them."
)
_IDLE_ADVICE = (
    "See where the ranks wait: `py-spy dump --pid PID` on each host. If they wait for each other, check that every "
    "host has started, and that each can reach the others' addresses and ports."
)


def detect(evidence: Evidence) -> Iterator[Fault]:
    silence, history = long_silence(evidence), evidence.history
    if not silence or any(fault.severity == "critical" for fault in detect_stall(evidence)):
        return
    summary = f"The job {'has' if evidence.context.is_running else 'had'} made no progress for {format_ms(silence.ms)}."
    if silence.is_idle:
        summary += " It hangs or waits before its first recorded step."
    elif silence.step is None:
        summary += " It hangs, or it is slow to start."
    else:
        summary += " It hangs, or this pause is longer than any before."
    reason, advice = silence.reason, _IDLE_ADVICE if silence.is_idle else _ADVICE
    if reason:
        summary += f" {evidence.with_hosts(reason.ranks[:1], begins_sentence=True)} {reason.words}."
    is_sure = silence.ms >= _SURELY_HUNG_MS and (silence.step or silence.is_idle)
    yield Fault(
        id=FindingId.NO_PROGRESS,
        severity="critical" if is_sure else "warning",
        words=Words(
            summary=summary,
            evidence=silence.evidence + ([reason.evidence] if reason else []),
            advice=reason.advice if reason else advice,
        ),
        cause=reason.cause if reason else None,
        ranks=reason.ranks[:1] if reason else [],
        onset=Onset(silence.step, history.end_time() if history and silence.step else None),
    )
