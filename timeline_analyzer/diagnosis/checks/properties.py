"""A host's properties in words, and the hosts that differ in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.units import format_bytes, format_gbit_s, format_names
from ...host_state.facts import HostFacts

NOT_CHECKED = "not checked"


def _listed(items: Sequence[str] | None) -> str:
    return NOT_CHECKED if items is None else ", ".join(items) or "none"


def _yes_no(value: bool | None) -> str:
    return NOT_CHECKED if value is None else "yes" if value else "no"


def _rate(gbit_s: float | None) -> str:
    return f" {format_gbit_s(gbit_s)}" if gbit_s else ""


def _memlock(host: HostFacts) -> str:
    limit = host.memlock_bytes
    return NOT_CHECKED if limit is None else "unlimited" if limit < 0 else format_bytes(limit)


def _cards(host: HostFacts, *kinds: str) -> list[str] | None:
    if host.cards is None:
        return None
    links = [
        f"with its link {NOT_CHECKED}" if not card.allowed
        else f"at {card.allowed}" + (f" (can do {card.capable})" if card.allowed != card.capable else "")
        for kind in kinds
        for card in host.cards_of(kind)
    ]  # fmt: skip
    return [f"{links.count(link)} {link}" for link in dict.fromkeys(links)]


def _ports(host: HostFacts) -> list[str] | None:
    if host.rdma_ports is None:
        return None
    return [f"{port.name} {port.state}{_rate(port.gbit_s)} {port.link_layer or ''}".strip() for port in host.rdma_ports]


def _interfaces(host: HostFacts) -> list[str] | None:
    if host.interfaces is None:
        return None
    return [f"{interface.name}{_rate(interface.gbit_s)} MTU {interface.mtu}" for interface in host.interfaces]


def _horovod(host: HostFacts) -> str:
    built = "build " + NOT_CHECKED if host.horovod_built is None else f"with {_listed(host.horovod_built)}"
    return f"{host.horovod_version}, {built}" if host.horovod_version else f"{NOT_CHECKED} (not in this Python)"


# Each property in words that are equal for hosts that are alike.
PROPERTIES: dict[str, Callable[[HostFacts], str]] = {
    "RDMA ports": lambda host: _listed(_ports(host)),
    "libibverbs loads": lambda host: _yes_no(host.libibverbs),
    "libibverbs has the provider": lambda host: _yes_no(host.verbs_provider),
    "/dev/infiniband opens": lambda host: _yes_no(host.verbs_device_opens),
    "memlock limit": _memlock,
    "interfaces": lambda host: _listed(_interfaces(host)),
    "CPUs a rank": lambda host: f"{host.rank_cpus} of {host.cpus}" if host.rank_cpus else NOT_CHECKED,
    "Horovod": _horovod,
    "GPUs' PCIe": lambda host: _listed(_cards(host, "gpu")),
    "NICs' PCIe": lambda host: _listed(_cards(host, "rdma-nic", "nic")),
}


def group_hosts(hosts: Sequence[HostFacts], describe: Callable[[HostFacts], str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for host in hosts:
        groups.setdefault(describe(host), []).append(host.name)
    return groups


def _checked_parts(host: HostFacts) -> dict[str, dict[str, object]]:
    """For each property, its parts that were checked. Hosts differ only in a part that was checked on both."""
    parts: dict[str, dict[str, object]] = {
        name: {"words": None if NOT_CHECKED in describe(host) else describe(host)}
        for name, describe in PROPERTIES.items()
    }
    parts["Horovod"] = {"version": host.horovod_version, "build": host.horovod_built and sorted(host.horovod_built)}
    for name, kinds in (("GPUs' PCIe", ["gpu"]), ("NICs' PCIe", ["rdma-nic", "nic"])):
        parts[name]["cards"] = None if host.cards is None else sum(len(host.cards_of(kind)) for kind in kinds)
    return {name: {key: value for key, value in own.items() if value is not None} for name, own in parts.items()}


def _differ(parts: list[dict[str, object]]) -> bool:
    first_seen: dict[str, object] = {}
    return any(first_seen.setdefault(key, value) != value for own in parts for key, value in own.items())


def differences(hosts: Sequence[HostFacts]) -> Iterator[Finding]:
    parts = list(map(_checked_parts, hosts))
    differing = {
        name: group_hosts(hosts, describe)
        for name, describe in PROPERTIES.items()
        if _differ([own[name] for own in parts])
    }
    if differing:
        yield Finding(
            id=FindingId.HOSTS_DIFFER,
            severity="note" if differing.keys() <= {"interfaces", "CPUs a rank"} else "warning",
            summary=f"The hosts differ in: {', '.join(differing)}.",
            evidence=[
                f"{name}: " + "; ".join(f"{value} on {format_names(names)}" for value, names in groups.items())
                for name, groups in differing.items()
            ],
            advice="A job runs at the speed of its slowest host. Make the hosts alike, or leave out the one "
            "that differs.",
        )
