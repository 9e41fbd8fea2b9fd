"""How many ranks a command puts on each host."""

from __future__ import annotations

from .hosts import Host
from .launch import Launch
from .mpi.openmpi import OpenMpi


def placement(launch: Launch) -> list[Host]:
    """The hosts that get ranks, with their number as `slots`. Empty where the command does not settle it."""
    hosts, ranks = launch.hosts(), launch.ranks
    if not hosts or launch.options("rf", "rankfile", "app", "nolocal"):
        return []
    if len(hosts) == 1:
        return [Host(hosts[0].name, ranks or hosts[0].slots)] if len(launch.apps) == 1 else []
    slots = [host.slots for host in hosts]
    if isinstance(launch, OpenMpi) and not launch.spreads_ranks and not all(slots):
        if not launch.options("H", "host"):
            return []  # a host file's bare name has as many slots as the host has cores
        slots = [count or 1 for count in slots]
    known = [count for count in slots if count]
    if ranks is None:
        return list(map(Host, (host.name for host in hosts), known)) if len(known) == len(hosts) else []
    if len(known) < len(hosts) or ranks > sum(known) or (isinstance(launch, OpenMpi) and launch.spreads_ranks):
        counts = [ranks // len(hosts) + (number < ranks % len(hosts)) for number in range(len(hosts))]
    else:
        counts = [min(count, max(0, ranks - sum(known[:number]))) for number, count in enumerate(known)]
    return [Host(host.name, count) for host, count in zip(hosts, counts, strict=True) if count]
