"""The log shows that memory could not be pinned for RDMA."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...causes.verbs import hosts_of
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.cures import MEMLOCK_ADVICE

# A job that died of the limit is told so by `job_failed`.
PRECEDENCE = 2


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, transport = evidence.facts, evidence.transport
    harmless = transport.verdict in ("single-host", "rdma")
    if lines := facts[Kind.MEMLOCK]:
        yield Fault(
            id=FindingId.MEMLOCK_LIMIT,
            severity="note" if harmless else "warning",
            facts=Words(
                summary="The locked-memory limit is too low for RDMA.", evidence=quotes(lines), advice=MEMLOCK_ADVICE
            ),
            hosts=hosts_of(lines),
        )
