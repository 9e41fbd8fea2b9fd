"""A host as the probe saw it. None means "not checked"."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..core.context import JobContext
from .pcie import Card, read_card
from .traffic import Traffic, read_traffic

_VIRTUAL_INTERFACE = re.compile(r"lo$|docker|virbr|veth|br-|cni|flannel|cali|tun|tap")


@dataclass(frozen=True)
class RdmaPort:
    name: str
    state: str | None
    gbit_s: float | None  # only of an ACTIVE port: the figure of any other means nothing
    link_layer: str | None

    @property
    def device(self) -> str:
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class Interface:
    name: str
    gbit_s: float | None
    mtu: int | None
    address: str | None = None  # as 10.0.0.5/24


@dataclass(frozen=True)
class HostFacts:
    name: str
    rdma_ports: list[RdmaPort] | None
    libibverbs: bool | None
    verbs_device_opens: bool | None
    memlock_bytes: int | None  # the limit that applies; -1 is unlimited
    interfaces: list[Interface] | None
    cpus: int | None
    rank_cpus: int | None
    horovod_version: str | None
    horovod_built: list[str] | None
    cards: list[Card] | None
    virtual: bool
    verbs_provider: bool | None = None  # whether libibverbs has the provider for a device that opens
    traffic: Traffic | None = None  # while the job ran

    @property
    def active_ports(self) -> list[RdmaPort]:
        return [port for port in self.rdma_ports or [] if port.state == "ACTIVE"]

    @property
    def rdma_gbit_s(self) -> float | None:
        """Of the fastest port, not their sum: a job need not use them all."""
        return max((port.gbit_s for port in self.active_ports if port.gbit_s), default=None)

    def cards_of(self, kind: str) -> list[Card]:
        return [card for card in self.cards or [] if card.kind == kind]

    @property
    def fabric(self) -> str | None:
        """None also if the host has an active port on InfiniBand or RoCE, which the libraries would use."""
        if any(port.device.startswith("mlx") for port in self.active_ports):
            return None
        return next((card.fabric for card in self.cards or [] if card.fabric), None)

    @property
    def has_rdma_hardware(self) -> bool | None:
        if self.fabric or self.rdma_ports or self.cards_of("rdma-nic") or (self.traffic and self.traffic.ports):
            return True
        return None if self.rdma_ports is None or self.cards is None else False


def read_host(raw: dict[str, Any]) -> HostFacts:
    ports, interfaces, cards = raw.get("rdma_ports"), raw.get("interfaces"), raw.get("pci")
    horovod, devices = raw.get("horovod") or {}, raw.get("verbs_devices")
    opens, listed = None if devices is None else any(devices.values()), raw.get("libibverbs_devices")
    return HostFacts(
        name=str(raw["name"]),
        rdma_ports=None if ports is None else list(map(_port, ports)),
        libibverbs=raw.get("libibverbs"),
        verbs_device_opens=opens,
        verbs_provider=bool(listed) if opens and listed is not None else None,
        memlock_bytes=-1 if raw.get("may_lock_any_memory") else raw.get("memlock_bytes"),
        interfaces=None if interfaces is None else [_interface(entry) for entry in interfaces if _leaves_host(entry)],
        cpus=raw.get("cpus"),
        rank_cpus=raw.get("rank_cpus"),
        horovod_version=horovod.get("version") or raw.get("packages", {}).get("horovod"),
        horovod_built=horovod.get("built"),
        cards=None if cards is None else list(filter(None, map(read_card, cards))),
        virtual=bool(raw.get("virtual")),
        traffic=read_traffic(raw.get("counters")),
    )


def _port(raw: dict[str, Any]) -> RdmaPort:
    state = (raw.get("state") or "").rpartition(" ")[2] or None
    rate = re.match(r"(\d+(?:\.\d+)?) Gb/sec", raw.get("rate") or "")
    gbit_s = float(rate[1]) if rate and state == "ACTIVE" else None
    return RdmaPort(f"{raw['device']}:{raw['port']}", state, gbit_s, raw.get("link_layer"))


def _leaves_host(raw: dict[str, Any]) -> bool:
    return raw.get("operstate") != "down" and not _VIRTUAL_INTERFACE.match(raw["name"])


def _interface(raw: dict[str, Any]) -> Interface:
    speed, mtu = raw.get("speed") or "", raw.get("mtu") or ""
    known = speed.isdecimal() and 0 < int(speed) < 10**7  # some drivers write -1 as 4294967295
    address = str(ipaddress.ip_interface(raw["address"])) if raw.get("address") else None
    gbit_s = int(speed) / 1000 if known else None
    return Interface(raw["name"], gbit_s, int(mtu) if mtu.isdecimal() else None, address)


def are_on_roce(hosts: Sequence[HostFacts]) -> bool:
    """Whether all active RDMA ports are Ethernet ones, which iWARP's are too."""
    return {port.link_layer for host in hosts for port in host.active_ports} == {"Ethernet"}


def with_host_facts(context: JobContext, hosts: Sequence[HostFacts]) -> JobContext:
    """An ACTIVE port on every host stands in for --link. A host that did not answer may have anything."""
    if not hosts:
        return context
    complete = len(hosts) >= len(context.hosts)
    rates = [host.rdma_gbit_s for host in hosts]
    hardware = {host.has_rdma_hardware for host in hosts}
    speeds = {interface.gbit_s for host in hosts for interface in host.interfaces or []}
    return replace(
        context,
        link_gbit_s=context.link_gbit_s or (min(filter(None, rates)) if all(rates) and complete else None),
        # With interfaces of different speeds, we do not know which one the job used.
        ethernet_gbit_s=speeds.pop() if len(speeds) == 1 else None,
        fabric=next((host.fabric for host in hosts if host.fabric), None),
        rdma_hardware=True if True in hardware else False if hardware == {False} and complete else None,
    )
