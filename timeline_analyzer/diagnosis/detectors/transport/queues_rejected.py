"""Open MPI rejected the value of btl_openib_receive_queues."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...transport.cures import QUEUES_ADVICE


def detect(evidence: Evidence) -> Iterator[Finding]:
    facts, transport = evidence.facts, evidence.transport
    harmless = transport.verdict in ("single-host", "rdma")
    if lines := facts[Kind.QUEUES_REJECTED]:
        yield Finding(
            id=FindingId.QUEUES_REJECTED,
            severity="note" if harmless or transport.carrier == "nccl" else "warning",
            summary="Open MPI rejected its receive queues and switched openib off.",
            evidence=quotes(lines),
            advice=QUEUES_ADVICE,
        )
