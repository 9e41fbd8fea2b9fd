"""RDMA ports that stay idle while equal ones carry all gradients."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_ms, format_names
from ....host_state.facts import HostFacts
from ....logs.facts import Kind
from ....replay.scenario import Scenario
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large
from ...transport.paths import ports_in_use

# The job could use this many times the ports. Without a timeline to price that, the second figure earns a warning.
_LEAST_FACTOR, _WARNING_FACTOR = 2, 4


class IdlePorts(Struct, frozen=True, kw_only=True):
    hosts: list[str]
    used: list[str]
    alike: list[str]  # all ports of that kind, on the host that uses the smallest share of them
    factor: float
    gain_ms: float | None
    limit: str | None  # the setting that keeps the job off the others

    def words(self, job: Job) -> Words:
        idle = [name for name in self.alike if name not in self.used]
        lines = [f"in use: {format_names(self.used, 8)}; idle: {format_names(idle, 8)}"]
        if self.gain_ms:
            gain = format_ms(self.gain_ms)
            lines.append(f"with {self.factor:.3g} times the bandwidth, a step would be {gain} shorter")
        advice, settings = _cure(self.limit, ",".join(self.alike))
        ports = f"{len(self.used)} of {len(self.alike)} equal RDMA ports"
        return Words(
            summary=f"On {format_names(self.hosts)}, the job uses only {ports}.",
            evidence=lines,
            advice=f"Leave out any port that leads to another fabric, such as the storage's. {advice}",
            settings=settings,
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    hosts, replay = evidence.hosts, evidence.replay
    # One rank seldom fills more than one port.
    most_useful = (evidence.context.ranks or 0) // max(len(evidence.context.hosts or hosts), 1)
    short = []
    for host in hosts:
        used = sorted(ports_in_use(host, evidence.transport, evidence.facts))
        alike = _alike(host, used)
        if used and (factor := min(len(alike), most_useful or len(alike)) / len(used)) >= _LEAST_FACTOR:
            short.append((factor, host.name, used, alike))
    if not short:
        return
    factor, _, used, alike = max(short)
    names = [name for _, name, _, _ in short]
    faster, gain_ms = Scenario(bandwidth_factor=factor), None
    if replay and replay.link.rate_is_known and is_large(saved_ms := replay.saved_ms(faster), replay):
        gain_ms = saved_ms
    yield Fault(
        id=FindingId.IDLE_PORTS,
        severity="warning" if factor >= _WARNING_FACTOR and not replay else "note",
        facts=IdlePorts(hosts=names, used=used, alike=alike, factor=factor, gain_ms=gain_ms, limit=_limit(evidence)),
        hosts=names,
        cure=Cure(faster, is_suspicion=True) if gain_ms else None,
    )


def _alike(host: HostFacts, used: list[str]) -> list[str]:
    """The active ports with the rate and the link layer of one in use. Slingshot's show neither, and are all alike."""
    kinds = {(port.gbit_s, port.link_layer) for port in host.active_ports if port.name in used}
    if not kinds and host.traffic:
        return [port.name for port in host.traffic.ports if port.name.startswith("cxi")]
    return [port.name for port in host.active_ports if (port.gbit_s, port.link_layer) in kinds]


def _limit(evidence: Evidence) -> str | None:
    own, carrier = evidence.context.settings, evidence.transport.carrier
    if carrier != "mpi" and "NCCL_IB_HCA" in own.env:
        return "NCCL_IB_HCA"
    if carrier != "nccl" and "UCX_NET_DEVICES" in own.env:
        return "UCX_NET_DEVICES"
    return "btl_openib_if_include" if evidence.facts[Kind.BTL] and "btl_openib_if_include" in own.mca else None


def _cure(limit: str | None, ports: str) -> tuple[str, Settings]:
    if limit == "NCCL_IB_HCA":
        return f"{limit} keeps NCCL off the others. Remove it, or list them:", Settings(env={limit: f"={ports}"})
    if limit == "UCX_NET_DEVICES":
        return f"{limit} keeps UCX off the others. List them:", Settings(env={limit: ports})
    if limit:
        return f"{limit} keeps openib off the others. List them:", Settings({limit: ports})
    advice = (
        "No known setting limits the ports. Check that a container is given all of them, and with "
        "`nvidia-smi topo -m` that each is near a GPU. For UCX, try a higher UCX_MAX_RNDV_RAILS."
    )
    return advice, Settings()
