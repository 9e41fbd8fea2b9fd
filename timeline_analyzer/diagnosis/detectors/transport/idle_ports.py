"""RDMA ports that stay idle while equal ones carry all gradients."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_ms, format_names
from ....hosts.facts import HostFacts
from ....logs.facts import Kind
from ....replay.scenario import Scenario
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large
from ...transport.paths import ports_in_use

# The job could use this many times the ports. Without a timeline to price that, the second figure earns a warning.
_LEAST_FACTOR, _WARNING_FACTOR = 2, 4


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
    advice, settings = _cure(evidence, alike)
    lines = [f"in use: {format_names(used, 8)}; idle: {format_names([n for n in alike if n not in used], 8)}"]
    faster, cure = Scenario(bandwidth_factor=factor), None
    if replay and replay.link.rate_is_known and is_large(saved_ms := replay.saved_ms(faster), replay):
        lines.append(f"with {factor:.3g} times the bandwidth, a step would be {format_ms(saved_ms)} shorter")
        cure = Cure(faster, is_suspicion=True)
    yield Fault(
        id=FindingId.IDLE_PORTS,
        severity="warning" if factor >= _WARNING_FACTOR and not replay else "note",
        facts=Words(
            summary=f"On {format_names(names)}, the job uses only {len(used)} of {len(alike)} equal RDMA ports.",
            evidence=lines,
            advice=f"Leave out any port that leads to another fabric, such as the storage's. {advice}",
            settings=settings,
        ),
        hosts=names,
        cure=cure,
    )


def _alike(host: HostFacts, used: list[str]) -> list[str]:
    """The active ports with the rate and the link layer of one in use. Slingshot's show neither, and are all alike."""
    kinds = {(port.gbit_s, port.link_layer) for port in host.active_ports if port.name in used}
    if not kinds and host.traffic:
        return [port.name for port in host.traffic.ports if port.name.startswith("cxi")]
    return [port.name for port in host.active_ports if (port.gbit_s, port.link_layer) in kinds]


def _cure(evidence: Evidence, alike: list[str]) -> tuple[str, Settings]:
    own, ports = evidence.context.settings, ",".join(alike)
    if evidence.transport.carrier != "mpi" and "NCCL_IB_HCA" in own.env:
        return "NCCL_IB_HCA keeps NCCL off the others. Remove it, or list them:", Settings(
            env={"NCCL_IB_HCA": f"={ports}"}
        )
    if evidence.transport.carrier != "nccl" and "UCX_NET_DEVICES" in own.env:
        return "UCX_NET_DEVICES keeps UCX off the others. List them:", Settings(env={"UCX_NET_DEVICES": ports})
    if evidence.facts[Kind.BTL] and "btl_openib_if_include" in own.mca:
        return "btl_openib_if_include keeps openib off the others. List them:", Settings(
            {"btl_openib_if_include": ports}
        )
    advice = (
        "No known setting limits the ports. Check that a container is given all of them, and with "
        "`nvidia-smi topo -m` that each is near a GPU. For UCX, try a higher UCX_MAX_RNDV_RAILS."
    )
    return advice, Settings()
