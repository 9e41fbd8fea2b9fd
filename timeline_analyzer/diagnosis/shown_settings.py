"""The settings that a job has already, so that no advice asks for them again."""

from __future__ import annotations

from ..core.context import JobContext
from ..core.settings import Settings
from ..logs.facts import Kind, LogFacts

_NCCL_LEVELS = ("VERSION", "WARN", "INFO", "TRACE")
# A line of one of these kinds is printed only with that option on.
_SHOWN_BY = {
    "pml_base_verbose": (Kind.PML, Kind.PML_LOADED),
    "btl_base_verbose": (Kind.BTL, Kind.BTL_SEEN),
    "mtl_base_verbose": (Kind.MTL, Kind.MPI_PROVIDER),
    "opal_common_ofi_verbose": (Kind.MTL,),
    "mpi_show_mca_params": (Kind.MCA_SHOWN,),
    "UCX_LOG_LEVEL": (Kind.UCX_INFO,),
}


def not_yet_set(wanted: Settings, facts: LogFacts, context: JobContext) -> Settings:
    known = facts.settings | context.settings
    shown = {name for name, kinds in _SHOWN_BY.items() if any(facts[kind] for kind in kinds)}
    if facts.values(Kind.PML) & {"ob1", "ucx"}:  # only the cm PML has an MTL
        shown |= {"mtl_base_verbose", "opal_common_ofi_verbose"}
    levels = facts.values(Kind.NCCL_SEEN) | {known.env.get("NCCL_DEBUG", "").upper()}
    if (level := wanted.env.get("NCCL_DEBUG")) and not levels.isdisjoint(_NCCL_LEVELS[_NCCL_LEVELS.index(level) :]):
        shown.add("NCCL_DEBUG")
        # The default subsystems show the transport too.
        if "NCCL_DEBUG_SUBSYS" not in known.env or "INIT" in known.env["NCCL_DEBUG_SUBSYS"].upper():
            shown.add("NCCL_DEBUG_SUBSYS")
    return Settings(
        {name: value for name, value in wanted.mca.items() if name not in shown and known.mca.get(name) != value},
        {name: value for name, value in wanted.env.items() if name not in shown and known.env.get(name) != value},
    )
