"""Findings about the interfaces that `doctor` measured with plain TCP."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_gbit_s
from ...host_state.networks import Network, shared_networks
from ..evidence import Evidence
from ..transport.paths import interface_advice, interface_settings
from .links import FASTER_FACTOR, Link


class InterfaceRate(Struct, frozen=True):
    name: str  # on the source
    source: str
    target: str
    gbit_s: float | None
    problem: str | None  # why it has no rate


def interface_findings(rates: Sequence[InterfaceRate], links: Sequence[Link], evidence: Evidence) -> Iterator[Finding]:
    """TCP is compared with TCP, so that MPI's own overhead counts against no interface."""
    if evidence.transport.verdict == "rdma":
        return
    measured = [(_slowest_gbit_s(network, rates), network) for network in shared_networks(evidence.hosts)]
    measured = sorted((entry for entry in measured if entry[0]), key=lambda entry: entry[0])
    used = [entry for entry in measured if any(entry[1].has(link.source, link.interfaces) for link in links)]
    if not used or measured[-1][0] < FASTER_FACTOR * used[0][0]:
        return
    (slow_gbit_s, slow), (fast_gbit_s, fast) = used[0], measured[-1]
    facts, context = evidence.facts, evidence.context
    is_gloo = evidence.transport.carrier == "gloo"
    settings = interface_settings(fast, "gloo" if is_gloo else "mpi", facts, context)
    if any(host.cards_of("gpu") or "nccl" in (host.horovod_built or []) for host in evidence.hosts):
        settings |= interface_settings(fast, "nccl", facts, context)
    slow_rate, fast_rate = format_gbit_s(slow_gbit_s), format_gbit_s(fast_gbit_s)
    yield Finding(
        id=FindingId.FASTER_INTERFACE,
        severity="warning",
        summary=f"{'The job' if is_gloo else 'MPI'} uses {slow}, but the hosts also share {fast}, which is faster.",
        evidence=[f"plain TCP reaches {slow_rate} on {slow}, and {fast_rate} on {fast}"],
        advice=interface_advice(fast, settings, context),
        settings=settings,
    )


def _slowest_gbit_s(network: Network, rates: Sequence[InterfaceRate]) -> float:
    """0 if it was not measured, or failed between some hosts."""
    return min((rate.gbit_s or 0 for rate in rates if network.has(rate.source, [rate.name])), default=0)
