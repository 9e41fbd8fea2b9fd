"""Joins findings that describe the same lost time, and puts the most important first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core.finding_ids import FindingId
from ..core.findings import SEVERITIES, Finding
from .causes.fallback import FINDING_OF_CAUSE
from .evidence import Evidence
from .kinds import kind_of

# Allgather explains a slow transfer when it makes up this share of it.
_EXPLAINING_SHARE = 0.8
# These notes would only distract from a job's death.
_ABOUT_SPEED = (FindingId.TRANSPORT_UNKNOWN, FindingId.THROUGHPUT_UNKNOWN)


def merge_findings(findings: list[Finding], evidence: Evidence) -> list[Finding]:
    findings = without_repeated_causes(findings)
    if any(finding.id == FindingId.JOB_FAILED and finding.severity == "critical" for finding in findings):
        findings = [finding for finding in findings if finding.id not in _ABOUT_SPEED]
    if evidence.replay:
        findings = _with_fallback_cost(findings, is_suspicion=evidence.transport.basis == "bandwidth")
        findings = _with_sparse_cause(_with_unused_path(findings))
    return _in_order(findings)


def _first(findings: list[Finding], *ids: str) -> Finding | None:
    return next((finding for name in ids for finding in findings if finding.id == name), None)


def _swapped(findings: list[Finding], old: Finding, new: Finding) -> list[Finding]:
    return [new if finding is old else finding for finding in findings]


def _slow_link(findings: list[Finding]) -> Finding | None:
    slow = _first(findings, FindingId.SLOW_TRANSFER)
    return slow if slow and slow.cause == "link" and not slow.caused_by else None


def without_repeated_causes(findings: list[Finding]) -> list[Finding]:
    """A finding that names its cause already says all that the cause's own finding would."""
    alarms = [finding for finding in findings if finding.severity != "note"]
    causes = {FINDING_OF_CAUSE[alarm.cause]: alarm for alarm in alarms if alarm.cause in FINDING_OF_CAUSE}
    named = {name: alarm for name, alarm in causes.items() if alarm.id != name}
    return [
        finding
        for finding in findings
        if finding.id not in named or not set(finding.hosts) <= set(named[finding.id].hosts)
    ]


def _with_fallback_cost(findings: list[Finding], is_suspicion: bool) -> list[Finding]:
    """A fallback is never less than a warning: what is hidden today shows with a faster GPU or another host."""
    fallback, slow = _first(findings, FindingId.TCP_FALLBACK), _slow_link(findings)
    if fallback is None:
        return findings
    if slow is None:
        evidence = fallback.evidence
        if not _first(
            findings, FindingId.QUEUE_STALL, FindingId.SLOW_TRANSFER, FindingId.SLOW_PEER, FindingId.UNEXPLAINED_WAIT
        ):
            evidence = [*evidence, "in this recording, a faster link would hardly shorten the step"]
        return _swapped(findings, fallback, replace(fallback, severity="warning", evidence=evidence))
    is_critical = slow.severity == fallback.severity == "critical" and not is_suspicion
    priced = replace(_with_cost_of(fallback, slow), severity="critical" if is_critical else "warning")
    effect = replace(slow, caused_by=fallback.id, advice="Fix the fallback to TCP first.")
    return _swapped(_swapped(findings, fallback, priced), slow, effect)


def _with_unused_path(findings: list[Finding]) -> list[Finding]:
    """A link is not full while the hosts have a faster one, or more of them."""
    unused, slow = _first(findings, FindingId.FASTER_INTERFACE, FindingId.IDLE_PORTS), _slow_link(findings)
    if not unused or not slow or unused.cost_ms_per_step is None:
        return findings
    effect = replace(slow, caused_by=unused.id, advice="Use the hosts' other link first, and record again.")
    return _swapped(findings, slow, effect)


def _with_sparse_cause(findings: list[Finding]) -> list[Finding]:
    sparse, slow = _first(findings, FindingId.SPARSE_ALLGATHER), _slow_link(findings)
    if not sparse or not slow or (sparse.cost_ms_per_step or 0) < _EXPLAINING_SHARE * (slow.cost_ms_per_step or 0):
        return findings
    cause = replace(_with_cost_of(sparse, slow), severity=slow.severity)
    return _swapped(_swapped(findings, sparse, cause), slow, replace(slow, caused_by=sparse.id))


def _with_cost_of(cause: Finding, effect: Finding) -> Finding:
    return replace(
        cause,
        cost_ms_per_step=effect.cost_ms_per_step,
        cost_range_ms=effect.cost_range_ms,
        cost_against_link_ms=effect.cost_against_link_ms,
    )


def _in_order(findings: list[Finding]) -> list[Finding]:
    """Each cause is followed by its effects. The gravest of them decides the place of all."""

    def with_effects(cause: Finding) -> list[Finding]:
        effects = [finding for finding in findings if finding.caused_by == cause.id]
        return [cause, *(finding for effect in effects for finding in with_effects(effect))]

    return by_importance([with_effects(finding) for finding in findings if not finding.caused_by])


def finding_groups(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Each is a cause and its effects. The findings must be in order."""
    groups: list[list[Finding]] = []
    for finding in findings:
        if finding.caused_by:
            groups[-1].append(finding)
        else:
            groups.append([finding])
    return groups


def gravity(group: Sequence[Finding]) -> int:
    """0 for the gravest."""
    return min(SEVERITIES.index(finding.severity) for finding in group)


def by_importance(groups: Sequence[list[Finding]]) -> list[Finding]:
    def importance(group: list[Finding]) -> tuple[int, bool, bool, float]:
        is_first_error = group[0].id == FindingId.JOB_FAILED
        return gravity(group), not is_first_error, not kind_of(group[0]).is_fatal, -(group[0].cost_ms_per_step or 0)

    return [finding for group in sorted(groups, key=importance) for finding in group]
