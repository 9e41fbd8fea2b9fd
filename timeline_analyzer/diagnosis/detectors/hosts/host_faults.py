"""Faults that the probe found on the hosts."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ...checks.hosts import host_findings
from ...evidence import Evidence


def detect(evidence: Evidence) -> Iterator[Finding]:
    # A host's RDMA faults are beside the point for a job that used RDMA, or no network.
    needs_rdma = evidence.transport.verdict not in ("rdma", "single-host")
    for finding in host_findings(evidence.hosts):
        if needs_rdma or finding.id == FindingId.SLOW_PCIE:
            yield finding
