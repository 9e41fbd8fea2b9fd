"""The log shows that memory could not be pinned for RDMA."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....logs.facts import Kind, quotes
from ...causes.verbs import hosts_of
from ...evidence import Evidence
from ...transport.cures import MEMLOCK_ADVICE


def detect(evidence: Evidence) -> Iterator[Finding]:
    facts, transport = evidence.facts, evidence.transport
    harmless = transport.verdict in ("single-host", "rdma")
    if lines := facts[Kind.MEMLOCK]:
        yield Finding(
            id=FindingId.MEMLOCK_LIMIT,
            severity="note" if harmless else "warning",
            summary="The locked-memory limit is too low for RDMA.",
            evidence=quotes(lines),
            hosts=hosts_of(lines),
            advice=MEMLOCK_ADVICE,
        )
