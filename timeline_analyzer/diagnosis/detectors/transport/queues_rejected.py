"""Open MPI rejected the value of btl_openib_receive_queues."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.cures import QUEUES_ADVICE


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, transport = evidence.facts, evidence.transport
    harmless = transport.verdict in ("single-host", "rdma")
    if lines := facts[Kind.QUEUES_REJECTED]:
        yield Fault(
            id=FindingId.QUEUES_REJECTED,
            severity="note" if harmless or transport.carrier == "nccl" else "warning",
            facts=Words(
                summary="Open MPI rejected its receive queues and switched openib off.",
                evidence=quotes(lines),
                advice=QUEUES_ADVICE,
            ),
        )
