"""Why RDMA was not used, and the cure: by the job's log and settings, and by what the probe saw on its hosts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...core.context import JobContext
from ...core.finding_ids import FindingId
from ...core.transport import Carrier
from ...core.units import format_names
from ...host_state.facts import HostFacts
from ...logs.facts import LogFacts
from ..checks.hosts import host_faults
from ..transport.cures import Cause
from .libfabric import libfabric_cause
from .mpi import mpi_cause, ucx_not_chosen
from .nccl import nccl_cause

# For a cause, the finding that says the same. The first six are a host's faults, from the hardware upward.
FINDING_OF_CAUSE = {
    "rdma-driver-missing": FindingId.RDMA_DRIVER_MISSING,
    "no-device": FindingId.RDMA_DEVICE_MISSING,
    "rdma-port-down": FindingId.RDMA_PORT_DOWN,
    "libibverbs-missing": FindingId.LIBIBVERBS_MISSING,
    "rdma-device-closed": FindingId.RDMA_DEVICE_CLOSED,
    "memlock": FindingId.MEMLOCK_LIMIT,
    "port-down": FindingId.RDMA_PORT_DOWN,
    "queues-rejected": FindingId.QUEUES_REJECTED,
}


def find_cause(
    facts: LogFacts, context: JobContext, carrier: Carrier | None, hosts: Sequence[HostFacts] = ()
) -> Cause | None:
    """`facts` should be those of the hosts on TCP: what other hosts logged is no cause."""
    if carrier == "gloo":
        return Cause("gloo", context.framework.why_gloo_uses_tcp, context.framework.in_place_of_gloo)
    if carrier == "nccl":
        logged = nccl_cause(facts, context, hosts)
    else:
        logged = libfabric_cause(facts, context) or mpi_cause(facts, context, hosts)
    on_hosts = _host_causes(hosts)
    if logged is None:
        unused = ucx_not_chosen(facts, context, hosts) if carrier == "mpi" else None
        return next(iter(on_hosts), unused)
    for cause in on_hosts:
        if FINDING_OF_CAUSE[cause.id] == FINDING_OF_CAUSE.get(logged.id):
            return replace(cause, id=logged.id, evidence=logged.evidence + cause.evidence)
        # Many jobs run well under a low memlock limit, so that explains no other symptom.
        if logged.is_symptom and cause.id != "memlock":
            return replace(cause, evidence=cause.evidence + logged.evidence)
    return replace(logged, clause=f"{logged.clause} (seen on {format_names(logged.hosts)})") if logged.hosts else logged


def _host_causes(hosts: Sequence[HostFacts]) -> list[Cause]:
    faults = host_faults(hosts)
    return [
        Cause(
            name,
            "on" + fault.summary.removeprefix("On").removesuffix("."),
            fault.words().advice,
            list(fault.words().evidence[:2]),
            hosts=list(fault.hosts),
        )
        for name, finding_id in FINDING_OF_CAUSE.items()
        for fault in faults
        if fault.id == finding_id and name != "port-down"
    ]
