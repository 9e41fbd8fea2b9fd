"""Gathers the evidence, and runs every detector on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..hosts.facts import HostFacts
from ..logs.facts import Kind, LogFacts
from ..model import Finding, JobContext, Transport
from ..replay.model import Replay
from ..timeline.kineto.step_logs import Counted
from ..timeline.recording import Recording
from .accounting import Account, settle_account
from .bandwidth import measure_bandwidth
from .detectors import DETECTORS
from .evidence import Evidence
from .merge import merge_findings
from .transfer_faults import find_transfer_faults
from .transport.counters import judge_counters
from .transport.suspicion import suspect_tcp
from .transport.verdict import judge_transport


@dataclass(frozen=True)
class Diagnosis:
    evidence: Evidence
    findings: list[Finding]
    account: Account | None


def diagnose(
    recording: Recording | None,
    facts: LogFacts,
    context: JobContext,
    hosts: Sequence[HostFacts] = (),
    counted: Counted | None = None,
) -> Diagnosis:
    evidence = _gather(recording, facts, context, hosts, counted)
    findings: list[Finding] = []
    for detect in DETECTORS:
        # The log and the hosts' facts can show the same fault. One detector's own findings are always distinct.
        known = {finding.id for finding in findings if finding.severity != "note"}
        new = [finding for finding in detect(evidence) if finding.id not in known]
        new_ids = {finding.id for finding in new}
        findings = [finding for finding in findings if finding.id not in new_ids] + new
    account = settle_account(evidence.replay, findings) if evidence.replay else None
    return Diagnosis(evidence, merge_findings(account.findings if account else findings, evidence), account)


def _gather(
    recording: Recording | None,
    facts: LogFacts,
    context: JobContext,
    hosts: Sequence[HostFacts],
    counted: Counted | None,
) -> Evidence:
    context = replace(
        context,
        settings=facts.settings | context.settings,
        rank0_on_one_core=context.rank0_on_one_core or "0" in facts.values(Kind.ONE_CORE),
    )
    wire = judge_counters(hosts, _job_bytes(recording, counted), len(context.hosts))
    carrier = (recording.carrier if recording else None) or (counted.carrier if counted else None)
    transport = judge_transport(facts, context, carrier, wire)
    if recording is None or recording.table is None:
        return Evidence(facts, context, transport, hosts, counted, recording)
    replay = Replay(recording.table, _host_count(transport, context))
    bandwidth = measure_bandwidth(recording.table.rows, replay.hosts)
    faults = find_transfer_faults(replay)
    if bandwidth:
        transport = suspect_tcp(transport, context, recording.table, bandwidth, faults)
    return Evidence(facts, context, transport, hosts, counted, recording, replay, bandwidth, faults)


def _job_bytes(recording: Recording | None, counted: Counted | None) -> float | None:
    """The gradients of the whole job, of which the profiler sees only a few steps."""
    if recording is None:
        return None
    if counted and len(recording.steps):
        return float(recording.steps.bytes.min()) * counted.steps
    return float(recording.steps.bytes.sum())


def _host_count(transport: Transport, context: JobContext) -> int | None:
    if transport.verdict == "single-host":
        return 1
    # A log that names one host may be that host's part of a larger job's.
    named = max(len(context.hosts), len(transport.hosts))
    return named if named > 1 else None
