"""Which configurations cannot affect the gradients' transfer, by what the baseline's diagnosed run showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis import Study
from ..launchers.launch import Launch
from ..launchers.openmpi import OpenMpi
from ..logs.facts import Kind
from ..model import Carrier, Settings, Verdict
from ..options.intent import asks_for_tcp
from ..options.values import component_allowed, component_named, is_on
from ..store.sweep import Configuration
from .grid import settings_key

_MPI_TRANSFER = ("btl", "pml", "mtl", "coll", "UCX_")
_NCCL_NETWORK = ("NCCL_IB_", "NCCL_NET", "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS", "NCCL_CROSS_NIC")
# These can move the gradients from one library to another.
_CHANGES_CARRIER = ("HOROVOD_HIERARCHICAL_ALLREDUCE", "HOROVOD_CPU_OPERATIONS", "HOROVOD_CONTROLLER")


@dataclass(frozen=True, kw_only=True)
class Situation:
    settings: Settings
    verdict: Verdict
    carrier: Carrier | None
    uses_nccl: bool = False
    pml: str | None = None
    open_mpi: int | None = None
    host_without_rdma: str | None = None


def situation_of(baseline: Study, launch: Launch) -> Situation:
    transport = baseline.analysis.transport
    return Situation(
        settings=launch.settings(),
        verdict=transport.verdict,
        carrier=transport.carrier,
        uses_nccl=bool(baseline.facts[Kind.NCCL_SEEN])
        or any(n.startswith("NCCL") for n in baseline.analysis.activities or ()),
        pml=min(baseline.facts.values(Kind.PML), default=None),
        open_mpi=launch.major_version if isinstance(launch, OpenMpi) else None,
        host_without_rdma=next((host.name for host in baseline.hosts if host.rdma_ports == []), None),
    )


def skip_reasons(configurations: Sequence[Configuration], situation: Situation) -> dict[str, str]:
    if situation.verdict == "unknown":
        return {}
    own, reasons = situation.settings, {}
    same_effect = {settings_key(Settings()): configurations[0].name}
    for configuration in configurations[1:]:
        changed = Settings(
            {name: value for name, value in configuration.settings.mca.items() if own.mca.get(name) != value},
            {name: value for name, value in configuration.settings.env.items() if own.env.get(name) != value},
        )
        inert = {name: why for name in changed.mca | changed.env if (why := _why_inert(name, own | changed, situation))}
        effective = Settings(
            *({n: v for n, v in part.items() if n not in inert} for part in (changed.mca, changed.env))
        )
        twin = same_effect.setdefault(settings_key(effective), configuration.name)
        if twin != configuration.name:
            why = "; ".join(dict.fromkeys(inert.values())) or "the command already has these settings"
            reasons[configuration.name] = f"{why}, so it would repeat {twin}" if effective else why
    return reasons


def _why_inert(name: str, settings: Settings, situation: Situation) -> str | None:
    """`settings` are the whole configuration's, which may itself switch the transport."""
    switched = any(settings.env.get(key) != situation.settings.env.get(key) for key in _CHANGES_CARRIER)
    carrier = None if switched else situation.carrier
    if name.startswith("NCCL_"):
        return _why_nccl_ignores(name, settings, situation)
    if not name.startswith(_MPI_TRANSFER):
        return None
    if carrier in ("nccl", "gloo"):
        return f"{'NCCL' if carrier == 'nccl' else 'Gloo'} carries the gradients, and ignores MPI's options"
    if name.startswith("coll_tuned_") and ("_algorithm" in name or name.endswith("rules_filename")):
        rules = settings.mca.get("coll_tuned_use_dynamic_rules", "").lower()
        if not is_on(rules) and rules not in ("true", "yes", "enabled", "t", "y"):
            return "coll_tuned_* needs coll_tuned_use_dynamic_rules=1"

    btl, chosen = settings.mca.get("btl", ""), settings.mca.get("pml", "")
    pml = (
        situation.pml
        if chosen == situation.settings.mca.get("pml", "")
        else chosen
        if chosen in ("ob1", "ucx")
        else None
    )
    # Choosing ob1 and openib is part of asking for openib, and falls with it.
    if name.startswith("btl_openib_") or (name in ("pml", "btl") and component_named(btl, "openib") and pml != "ucx"):
        if situation.open_mpi and situation.open_mpi >= 5:
            return "Open MPI 5 has no openib"
        if situation.verdict == "single-host":
            return "ranks on one host do not use openib"
        if situation.host_without_rdma:
            return f"there is no RDMA device on {situation.host_without_rdma}"
    if name.startswith("btl") and pml in ("ucx", "cm"):
        return f"under the {pml} PML, MPI does not send through a BTL"
    for component in ("openib", "tcp"):
        if name.startswith(f"btl_{component}_") and not component_allowed(btl, component):
            return f"btl={btl} leaves {component} out"
    return "MPI uses ob1, not UCX" if name.startswith("UCX_") and pml == "ob1" and not situation.uses_nccl else None


def _why_nccl_ignores(name: str, settings: Settings, situation: Situation) -> str | None:
    if not situation.uses_nccl:
        return "the job does not use NCCL" if situation.carrier else None
    if name.startswith(_NCCL_NETWORK) and situation.verdict == "single-host":
        return "ranks on one host do not use NCCL's network"
    on_rdma = situation.carrier == "nccl" and situation.verdict == "rdma"
    same_network = all(settings.env.get(key) == situation.settings.env.get(key) for key in ("NCCL_IB_HCA", "NCCL_NET"))
    if name.startswith(("NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS")) and on_rdma and same_network:
        return None if asks_for_tcp(settings, "nccl") else "NCCL uses RDMA, not sockets"
    return None
