"""The IP networks that join all of a job's hosts."""

from __future__ import annotations

import ipaddress
from collections.abc import Collection, Sequence

from msgspec import Struct

from .facts import HostFacts, Interface


class Network(Struct, frozen=True):
    interfaces: dict[str, Interface]  # by host

    @property
    def names(self) -> list[str]:
        """Hosts can call their interfaces on one network differently."""
        return sorted({interface.name for interface in self.interfaces.values()})

    @property
    def subnet(self) -> str | None:
        subnets = set(map(_subnet, self.interfaces.values()))
        return subnets.pop() if len(subnets) == 1 else None

    @property
    def gbit_s(self) -> float | None:
        """The rated speed of its slowest interface."""
        return min(interface.gbit_s or 0 for interface in self.interfaces.values()) or None

    def has(self, host: str, names: Collection[str]) -> bool:
        """Whether one of that host's named interfaces is on this network."""
        return host in self.interfaces and self.interfaces[host].name in names

    def __str__(self) -> str:
        return "/".join(self.names)


def shared_networks(hosts: Sequence[HostFacts]) -> list[Network]:
    """Interfaces are on one network if they share a subnet. Where subnets are routed, they share a name."""
    if len(hosts) < 2:
        return []
    networks = []
    for interface in _usable(hosts[0]):
        found = {host.name: match for host in hosts if (match := _counterpart(interface, _usable(host)))}
        addresses = [match.address for match in found.values() if match.address]
        # Every host has the same address on a bridge of its own.
        if len(found) == len(hosts) and len(set(addresses)) == len(addresses):
            networks.append(Network(found))
    return networks


def _usable(host: HostFacts) -> list[Interface]:
    """One with no address carries no TCP of its own. If none has any, the probe did not read them."""
    interfaces = host.interfaces or []
    return [interface for interface in interfaces if interface.address] or interfaces


def _counterpart(wanted: Interface, others: list[Interface]) -> Interface | None:
    same_subnet = [other for other in others if wanted.address and _subnet(other) == _subnet(wanted)]
    same_name = [other for other in same_subnet or others if other.name == wanted.name]
    return next(iter(same_name + same_subnet), None)


def _subnet(interface: Interface) -> str | None:
    return str(ipaddress.ip_interface(interface.address).network) if interface.address else None
