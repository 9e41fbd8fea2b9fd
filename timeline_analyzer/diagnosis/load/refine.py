"""Corrects what a stretch's steps seem to show by what its hosts were doing."""

from __future__ import annotations

from dataclasses import replace

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_names, format_ranks
from ..evidence import Evidence
from ..level import Level
from .late_reason import with_reason
from .link_state import judge_loss
from .starvation import with_starvation

# Packet loss makes transfers stall now and then, and makes ranks leave them at different times.
_MAY_BE_LOSS = (FindingId.SLOW_TRANSFER, FindingId.QUEUE_STALL, FindingId.SLOW_STEPS, FindingId.UNEXPLAINED_WAIT)


def refined(findings: list[Finding], evidence: Evidence, now: Level, usual: Level | None) -> list[Finding]:
    if not evidence.load:
        return findings
    findings = [_with_loss(finding, evidence) for finding in findings]
    return [
        with_reason(finding, evidence.load, now.step_ms) if _is_late_rank(finding) else finding
        for finding in with_starvation(findings, evidence, now, usual)
    ]


def _is_late_rank(finding: Finding) -> bool:
    return finding.id == FindingId.NEGOTIATION_DELAY or finding.cause == "peer"


def _with_loss(finding: Finding, evidence: Evidence) -> Finding:
    is_of_transfers = finding.id in _MAY_BE_LOSS and finding.cause not in ("link", "peer")
    is_pause = finding.id == FindingId.SLOW_STEPS and finding.cause != "sporadic"
    loss = judge_loss(evidence.load)
    if not loss or not is_of_transfers or is_pause:
        return finding
    summary = "The job waits for its transfers." if finding.cause is None else finding.summary
    return replace(
        finding,
        summary=f"{summary} {loss.words}",
        evidence=[*loss.evidence, *finding.evidence],
        advice=loss.advice,
        link_state=loss.state,
        hosts=list(loss.hosts),
    )


def with_hosts(finding: Finding, host_of_rank: dict[int, str]) -> Finding:
    """A finding that names a rank names its host."""
    hosts = list(dict.fromkeys(host_of_rank[rank] for rank in finding.ranks if rank in host_of_rank))
    if finding.hosts or not hosts:
        return finding
    summary = finding.summary
    for subject in (format_ranks(finding.ranks), format_ranks(finding.ranks).capitalize()):
        if subject in summary:
            return replace(
                finding, hosts=hosts, summary=summary.replace(subject, f"{subject} on {format_names(hosts)}", 1)
            )
    where = f"{format_ranks(finding.ranks)}: on {format_names(hosts)}"
    return replace(finding, hosts=hosts, evidence=[*finding.evidence, where])
