"""Why an MPI that should send through libfabric or an MTL did not use RDMA."""

from __future__ import annotations

from ...core.context import JobContext
from ...core.settings import Settings
from ...logs.facts import Kind, LogFacts, quotes
from ...logs.parsers.libfabric import provider_verdict
from ..transport.cures import Cause
from ..transport.fabrics import fabric_present


def libfabric_cause(facts: LogFacts, context: JobContext) -> Cause | None:
    presence = fabric_present(facts, context)
    fabric = presence.fabric if presence and presence.fabric.providers else None
    on_tcp = [fact for fact in facts[Kind.MPI_PROVIDER] if provider_verdict(fact.value) == "tcp"]
    if on_tcp and facts.values(Kind.PML) <= {"cm"}:
        return _provider_on_tcp(facts, context, fabric.providers[0] if fabric else "verbs", quotes(on_tcp, 1))
    if fabric and (chosen := [fact for fact in facts[Kind.PML] if fact.value != "cm"] or facts[Kind.BTL]):
        advice = f"Let it use the cm PML. `ompi_info | grep mtl` must list {fabric.mtl}."
        settings = Settings(mca={"pml": "cm", "mtl": fabric.mtl})
        return Cause("cm-not-chosen", f"Open MPI's PML cannot use {fabric.name}", advice, quotes(chosen, 1), settings)
    return None


def _provider_on_tcp(facts: LogFacts, context: JobContext, provider: str, evidence: list[str]) -> Cause:
    settings = facts.settings | context.settings
    advice = "`fi_info -l` lists the providers. Name the fabric's, so that a failure stops the job."
    if provider == "verbs" and not facts[Kind.PML]:
        advice += " For Intel MPI on Mellanox cards, mlx is faster than verbs, and needs UCX."
    for name in ("FI_PROVIDER", "I_MPI_OFI_PROVIDER"):
        if provider_verdict(value := settings.env.get(name, "")) == "tcp":
            return Cause("provider-on-tcp", f"{name}={value} is set", advice, evidence, Settings(env={name: provider}))
    included = {name: provider for name in settings.mca if name.endswith("ofi_provider_include")}
    cure = Settings(included, {"FI_PROVIDER": provider})
    return Cause("provider-on-tcp", "libfabric chose its TCP provider", advice, evidence, cure, is_symptom=True)
