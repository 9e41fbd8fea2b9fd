"""What the baseline's diagnosed run showed, as far as it decides which settings can act."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...analysis import Study
from ...core.frameworks import HOROVOD
from ...core.settings import Settings
from ...core.transport import Carrier, Verdict
from ...diagnosis.transport.fabrics import fabric_present
from ...host_state.facts import RdmaPort, are_on_roce
from ...launchers.launch import Launch
from ...launchers.ompi_info import openib_has_rdmacm
from ...launchers.script import Script
from ...logs.facts import Kind
from ...options.nccl_names import Version, version_of


@dataclass(frozen=True, kw_only=True)
class Situation:
    settings: Settings  # the command's, and those of Open MPI's parameter files
    verdict: Verdict
    carrier: Carrier | None
    uses_horovod: bool = False
    ranks_share_hosts: bool = False  # there are several hosts, and several ranks on each

    host_without_rdma: str | None = None
    ports: list[RdmaPort] = field(default_factory=list)  # the active ones of the host that has most
    on_roce: bool = False

    uses_nccl: bool = False
    nccl: Version | None = None
    nccl_networks: frozenset[str] = frozenset()  # those that it chose
    fabric_without_verbs: str | None = None
    nccl_connects_by_network: bool = False
    nccl_broadcasts: bool = False

    open_mpi: int | None = None
    pml: str | None = None
    btls: frozenset[str] = frozenset()  # those in use between the hosts
    uses_ucx: bool = False  # also under ob1: hcoll, UCC and the uct BTL do
    has_rdmacm: bool | None = None  # asked only on RoCE


def situation_of(baseline: Study, launch: Launch) -> Situation:
    analysis, facts, hosts = baseline.analysis, baseline.facts, baseline.hosts
    activities = analysis.activities or {}
    from_files = {name: facts.settings.mca[name] for name in facts.pairs(Kind.MCA_FILE)}
    versions = facts.pairs(Kind.VERSION)
    presence = fabric_present(facts, baseline.context)
    own = (
        baseline.record.settings if isinstance(launch, Script) and baseline.record else launch.settings_of_the_program()
    )
    host_count = len(baseline.context.hosts or hosts)
    return Situation(
        settings=Settings(from_files) | own,
        verdict=analysis.transport.verdict,
        carrier=analysis.transport.carrier,
        uses_horovod=analysis.timeline is not None and baseline.context.framework is HOROVOD,
        ranks_share_hosts=host_count > 1 and (baseline.context.ranks or 0) >= 2 * host_count,
        host_without_rdma=next((host.name for host in hosts if host.rdma_ports == []), None),
        ports=max((host.active_ports for host in hosts), key=len, default=[]),
        on_roce=are_on_roce(hosts),
        uses_nccl=bool(facts[Kind.NCCL_SEEN]) or any(name.startswith("NCCL") for name in activities),
        nccl=version_of(versions.get("nccl") or versions.get("rccl", "")),
        nccl_networks=frozenset(facts.values(Kind.NCCL_CHOICE)),
        fabric_without_verbs=presence.fabric.name if presence and not presence.fabric.has_verbs else None,
        nccl_connects_by_network=bool(facts[Kind.NCCL_VIA]),
        nccl_broadcasts="NCCL_BCAST" in activities,
        open_mpi=baseline.context.open_mpi,
        pml=min(facts.values(Kind.PML), default=None),
        btls=frozenset(value.partition(" ")[0] for value in facts.values(Kind.BTL)),
        uses_ucx=bool(facts[Kind.UCX_ENDPOINT]),
        has_rdmacm=openib_has_rdmacm(launch) if launch.has_mca and are_on_roce(hosts) else None,
    )
