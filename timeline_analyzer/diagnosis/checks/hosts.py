"""Faults of hosts: RDMA that cannot work, limits, builds and PCIe links."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.finding_ids import FindingId
from ...core.findings import Severity
from ...core.units import format_bytes, format_names
from ...host_state.facts import HostFacts
from ...host_state.pcie import Card
from ..faults import Fault, Words
from ..transport.cures import CLOSED_ADVICE, MEMLOCK_ADVICE, PORT_ADVICE, PROVIDER_ADVICE, VERBS_ADVICE
from .properties import PROPERTIES

# NCCL and UCX pin hundreds of megabytes; distributions' defaults are 64 kB or 8 MB.
_ENOUGH_MEMLOCK_BYTES = 1 << 30
# One generation behind halves a link, and is common in servers that work well.
_PCIE_NOTE_SHARE, _PCIE_WARNING_SHARE = 0.75, 0.3
_LINES_SHOWN = 6


class _Seen(NamedTuple):
    """A fault on one host."""

    id: FindingId
    severity: Severity
    clause: str  # the end of a sentence that begins with the hosts
    evidence: str
    advice: str


def host_faults(hosts: Sequence[HostFacts]) -> list[Fault]:
    """One for each fault, naming all the hosts that have it."""
    alike: dict[tuple[FindingId, Severity, str], list[tuple[str, _Seen]]] = {}
    with_device = [host.name for host in hosts if host.rdma_ports]
    for host in hosts:
        of_cards = [seen for card in host.cards or [] for seen in _pcie(card, host.virtual)]
        for seen in (*_rdma_device(host, with_device), *_rdma_access(host), *_set_up(host), *of_cards):
            alike.setdefault((seen.id, seen.severity, seen.clause), []).append((host.name, seen))
    faults = []
    for (name, severity, clause), found in alike.items():
        names = list(dict.fromkeys(host for host, _ in found))
        lines = [f"{host}: {seen.evidence}" for host, seen in found[:_LINES_SHOWN]]
        words = Words(f"On {format_names(names)}, {clause}", lines, found[0][1].advice)
        faults.append(Fault(id=name, severity=severity, facts=words, hosts=names))
    return faults


def _rdma_device(host: HostFacts, hosts_with_device: list[str]) -> Iterator[_Seen]:
    cards = host.cards_of("rdma-nic")
    if cards and host.rdma_ports == []:
        yield _Seen(
            FindingId.RDMA_DRIVER_MISSING,
            "critical",
            "an RDMA card is on the PCI bus, but there is no RDMA device.",
            f"a Mellanox or EFA card at {cards[0].address}; /sys/class/infiniband is empty",
            "Load its driver on the host (`modprobe mlx5_ib ib_uverbs`, or `modprobe efa`), or install MLNX_OFED or "
            "the EFA package. In a container, give it the host's RDMA devices.",
        )
    elif hosts_with_device and host.rdma_ports == []:
        yield _Seen(
            FindingId.RDMA_DEVICE_MISSING,
            "critical",
            "there is no RDMA device.",
            f"/sys/class/infiniband is empty, unlike that of {format_names(hosts_with_device)}",
            "Give that host the same RDMA device as the others, or leave it out of the job. "
            "`rdma link` lists its devices. In a container or virtual machine, pass the card in.",
        )


def _rdma_access(host: HostFacts) -> Iterator[_Seen]:
    if not host.rdma_ports:
        return
    ports = PROPERTIES["RDMA ports"](host)
    if not host.active_ports and all(port.state for port in host.rdma_ports):
        yield _Seen(FindingId.RDMA_PORT_DOWN, "critical", "no RDMA port is ACTIVE.", ports, PORT_ADVICE)
    if host.libibverbs is False:
        yield _Seen(FindingId.LIBIBVERBS_MISSING, "critical", "libibverbs does not load.", ports, VERBS_ADVICE)
    if host.verbs_provider is False:
        summary = "libibverbs lacks the provider for the RDMA device."
        yield _Seen(FindingId.LIBIBVERBS_MISSING, "critical", summary, ports, PROVIDER_ADVICE)
    if host.verbs_device_opens is False:
        yield _Seen(FindingId.RDMA_DEVICE_CLOSED, "critical", "/dev/infiniband does not open.", ports, CLOSED_ADVICE)
    if host.memlock_bytes is not None and 0 <= host.memlock_bytes < _ENOUGH_MEMLOCK_BYTES:
        summary = "the locked-memory limit is too low for RDMA."
        limit = f"the limit is {format_bytes(host.memlock_bytes)}"
        yield _Seen(FindingId.MEMLOCK_LIMIT, "warning", summary, limit, MEMLOCK_ADVICE)


def _set_up(host: HostFacts) -> Iterator[_Seen]:
    if host.rank_cpus and host.cpus and host.rank_cpus <= min(2, host.cpus // 2):  # two threads of one core
        evidence = f"{host.rank_cpus} of {host.cpus} CPUs"
        yield _Seen(
            FindingId.BOUND_TO_ONE_CORE,
            "warning",
            "a rank may use only one core or two.",
            evidence,
            "Add `--bind-to none` to mpirun.",
        )
    if host.cards_of("gpu") and host.horovod_built is not None and "nccl" not in host.horovod_built:
        advice = "Reinstall it with HOROVOD_GPU_OPERATIONS=NCCL."
        build = PROPERTIES["Horovod"](host)
        yield _Seen(FindingId.BUILT_WITHOUT_NCCL, "warning", "there are GPUs, but Horovod lacks NCCL.", build, advice)


def _pcie(card: Card, virtual: bool) -> Iterator[_Seen]:
    """An idle GPU lowers its link, so a GPU is judged by limits alone. A NIC keeps its link up."""
    seen = [link for link in (card.allowed, None if card.kind == "gpu" else card.current) if link]
    if not card.capable or not seen:
        return
    link = min(seen, key=lambda link: link.gb_s)
    share = link.gb_s / card.capable.gb_s
    if share <= _PCIE_NOTE_SHARE:
        what = "GPU" if card.kind == "gpu" else "NIC"
        yield _Seen(
            FindingId.SLOW_PCIE,
            "warning" if share <= _PCIE_WARNING_SHARE and not virtual else "note",
            f"a {what}'s PCIe link is slower than the card.",
            f"{card.address} can do {card.capable}, but gets {link}: {share:.0%} of the bandwidth",
            "This is a virtual machine, whose ports may report made-up limits: measure a copy to the device."
            if virtual
            else "Check the slot's generation in the BIOS, and the slot or riser that the card sits in.",
        )
