"""The log shows an obstacle to RDMA, but not what was chosen."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...causes.fallback import find_cause
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.cures import PROVIDER_ADVICE
from ...transport.rdma_expected import rdma_expected


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, context, transport = evidence.facts, evidence.context, evidence.transport
    if transport.verdict != "unknown":
        return
    if transport.carrier != "nccl" or not facts[Kind.NCCL_SEEN]:
        if lines := facts[Kind.PROVIDER_MISSING]:
            yield Fault(
                id=FindingId.LIBIBVERBS_MISSING,
                severity="warning",
                facts=Words(
                    summary="There is an RDMA device, but libibverbs lacks its provider, so no library can use it.",
                    evidence=quotes(lines, 1),
                    advice=PROVIDER_ADVICE,
                ),
            )
        return
    cause = find_cause(facts, context, "nccl", evidence.hosts)
    if cause and cause.evidence:
        yield Fault(
            id=FindingId.RDMA_IN_DOUBT,
            severity="warning" if rdma_expected(facts, context) else "note",
            facts=Words(
                summary=f"NCCL may not be using RDMA: {cause.clause}. The log does not show what it chose.",
                evidence=cause.evidence,
                advice=cause.advice,
                settings=cause.settings,
            ),
            cause=cause.id,
            hosts=cause.hosts,
        )
