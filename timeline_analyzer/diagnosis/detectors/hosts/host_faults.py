"""Faults that the probe found on the hosts."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ...checks.hosts import host_faults
from ...evidence import Evidence
from ...faults import Fault

# The log shows what a fault did to the job, so its finding comes first.
PRECEDENCE = 3


def detect(evidence: Evidence) -> Iterator[Fault]:
    # A host's RDMA faults are beside the point for a job that used RDMA, or no network.
    needs_rdma = evidence.transport.verdict not in ("rdma", "single-host")
    for fault in host_faults(evidence.hosts):
        if needs_rdma or fault.id == FindingId.SLOW_PCIE:
            yield fault
