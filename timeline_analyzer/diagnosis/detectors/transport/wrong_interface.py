"""The job chose an interface that does not lead to other hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....host_state.networks import shared_networks
from ....logs.facts import Fact, Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words

_NOT_BETWEEN_HOSTS = re.compile(r"lo\d*$|docker\d|virbr\d")
_DOCKER_ADDRESS = re.compile(r"172\.17\.0\.1$|127\.")


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, transport = evidence.facts, evidence.transport
    if transport.verdict == "single-host":
        return
    kinds = [Kind.NCCL_SET_UP_INTERFACE]
    if transport.verdict in ("tcp", "mixed"):
        kinds.append(Kind.NCCL_SOCKET_INTERFACE if transport.carrier == "nccl" else Kind.MPI_INTERFACE)
    # With no sign of a second host, loopback may be just right.
    several = len(transport.hosts) > 1 or facts[Kind.NCCL_VIA]
    chosen = [fact for kind in kinds for fact in facts[kind] if _NOT_BETWEEN_HOSTS.match(fact.value)]
    refused = [fact for fact in facts[Kind.MPI_CONNECT_FAILED] if _DOCKER_ADDRESS.match(fact.value)]
    if chosen or refused:
        what = chosen[0].value if chosen else f"{refused[0].value} (Docker's bridge or loopback)"
        advice, settings = _cure(evidence, chosen)
        yield Fault(
            id=FindingId.WRONG_INTERFACE,
            severity="warning" if several or refused else "note",
            facts=Words(
                summary=f"The job chose {what}, which does not lead to other hosts.",
                evidence=quotes(chosen + refused),
                advice=advice,
                settings=settings,
            ),
        )


def _cure(evidence: Evidence, chosen: list[Fact]) -> tuple[str, Settings]:
    """Each library has a setting of its own."""
    facts, context = evidence.facts, evidence.context
    is_of_mpi = not chosen or chosen[0] in facts[Kind.MPI_INTERFACE]
    if chosen and is_of_mpi and facts[Kind.UCX_LANES]:
        others = sorted(name for name in facts.values(Kind.MPI_INTERFACE) if not _NOT_BETWEEN_HOSTS.match(name))
        advice = (
            "Name the interface or the RDMA port that joins the hosts in UCX_NET_DEVICES. `ucx_info -d` lists them."
        )
        return advice, Settings(env={"UCX_NET_DEVICES": ",".join(others)} if others else {})
    if context.launcher == "horovodrun":  # it overwrites NCCL's variable, and its own list forbids an exclusion
        networks = sorted(shared_networks(evidence.hosts), key=lambda network: -(network.gbit_s or 0))
        named = {"NCCL_SOCKET_IFNAME": networks[0].names[0]} if networks and len(networks[0].names) == 1 else {}
        return "Name the interface that joins the hosts, with horovodrun's --network-interface.", Settings(env=named)
    advice = "Name the interface that joins the hosts, or exclude those that do not:"
    if not is_of_mpi:
        return advice, Settings(env={"NCCL_SOCKET_IFNAME": "^lo,docker,virbr"})
    if "btl_tcp_if_include" in context.settings.mca:  # Open MPI refuses an exclusion beside it
        return "Name only the interface that joins the hosts in btl_tcp_if_include.", Settings()
    return advice, Settings(mca={"btl_tcp_if_exclude": "lo,docker0,virbr0"})
