"""No transport that the job was allowed reaches the other ranks."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....logs.facts import Kind, quotes
from ...causes.fallback import find_cause
from ...evidence import Evidence
from ...faults import Fault, Words


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    of_mpi = facts[Kind.MPI_UNREACHABLE] + facts[Kind.MPI_COMPONENT_FAILED]
    lines = of_mpi + facts[Kind.NETWORK_DEMAND_FAILED]
    if not lines:
        return
    cause = find_cause(facts, evidence.context, "mpi" if of_mpi else "nccl", evidence.hosts)
    # A job that was kept off RDMA would have run on TCP.
    if cause and cause.id not in ("mpi-rdma-off", "ucx-not-chosen"):
        summary = f"The job stopped with no transport to the other ranks, because {cause.clause}."
        words = Words(summary, list(dict.fromkeys(quotes(lines) + cause.evidence)), cause.advice, cause.settings)
        yield Fault(id=FindingId.NO_TRANSPORT, severity="critical", facts=words, cause=cause.id, hosts=cause.hosts)
        return
    where = "." if evidence.hosts else f"; {evidence.context.framework.host_checker} shows which are."
    words = Words(
        summary="The job stopped because none of the transports that it was allowed could reach the other ranks.",
        evidence=quotes(lines),
        advice=f"The pml, the btl list or NCCL_NET demands a network that is not usable here{where}",
    )
    yield Fault(id=FindingId.NO_TRANSPORT, severity="critical", facts=words)
