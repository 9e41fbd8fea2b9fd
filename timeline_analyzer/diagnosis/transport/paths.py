"""The RDMA ports and the interfaces that a job used, and the settings that choose an interface."""

from __future__ import annotations

from ...core.context import JobContext
from ...core.settings import Settings
from ...core.transport import Carrier, Transport
from ...host_state.facts import HostFacts
from ...host_state.networks import Network
from ...logs.facts import Kind, LogFacts
from ...logs.line import short_name


def ports_in_use(host: HostFacts, transport: Transport, facts: LogFacts) -> set[str]:
    """By the counters. Without them, those that NCCL may use. Empty if neither says."""
    if transport.verdict != "rdma":
        return set()
    listed = _logged(host, facts, Kind.NCCL_PORT_LISTED) if transport.carrier == "nccl" else set()
    return _counted(host, transport) or listed


def interfaces_in_use(host: HostFacts, transport: Transport, facts: LogFacts, context: JobContext) -> set[str]:
    """By the counters, or else by the log or the settings. Empty if none of them says."""
    if transport.verdict != "tcp":
        return set()
    if transport.carrier == "nccl":
        return _counted(host, transport) or _logged(host, facts, Kind.NCCL_SOCKET_INTERFACE)
    included = context.settings.mca.get("btl_tcp_if_include", "") if facts[Kind.BTL] else ""
    return _counted(host, transport) or _logged(host, facts, Kind.MPI_INTERFACE) or set(included.split(",")) - {""}


def _counted(host: HostFacts, transport: Transport) -> set[str]:
    return {entry.name for entry in transport.traffic if entry.host == host.name and entry.in_use}


def _logged(host: HostFacts, facts: LogFacts, kind: Kind) -> set[str]:
    return {fact.value for fact in facts[kind] if fact.host == short_name(host.name)}


def interface_settings(network: Network, carrier: Carrier | None, facts: LogFacts, context: JobContext) -> Settings:
    """What moves the gradients to that network. Where their library is not known, it is set for each."""
    names = ",".join(network.names)
    variable = context.framework.interface_variable
    by_carrier = {
        "mpi": _for_mpi(network, facts, context),
        "nccl": Settings(env={"NCCL_SOCKET_IFNAME": f"={names}"}),
        "gloo": Settings(env={variable: names} if variable else {}),
    }
    if carrier in by_carrier:
        return by_carrier[carrier]
    without_mpi = by_carrier["nccl"] | Settings(env={"GLOO_SOCKET_IFNAME": names} if variable else {})
    return by_carrier["mpi"] | without_mpi if context.framework.may_use_mpi else without_mpi


def _for_mpi(network: Network, facts: LogFacts, context: JobContext) -> Settings:
    names = ",".join(network.names)
    if facts[Kind.UCX_LANES]:
        return Settings(env={"UCX_NET_DEVICES": names})
    if context.launcher == "hydra" or facts[Kind.MPI_PROVIDER]:  # they send through UCX or libfabric
        return Settings(env={"UCX_NET_DEVICES": names, "FI_TCP_IFACE": names, "FI_SOCKETS_IFACE": names})
    # Open MPI refuses a name that one of the hosts lacks.
    return Settings(mca={"btl_tcp_if_include": names if len(network.names) == 1 else network.subnet or names})


def interface_advice(network: Network, settings: Settings, context: JobContext) -> str:
    conflicts = "btl_tcp_if_include" in settings.mca and "btl_tcp_if_exclude" in context.settings.mca
    if conflicts:
        return f"Send the gradients over {network}, and remove btl_tcp_if_exclude:"
    if not context.framework.interface_variable:
        return f"Send the gradients over {network}. On CPUs, give each host's name its address there. On GPUs, set:"
    return f"Send the gradients over {network}:"
