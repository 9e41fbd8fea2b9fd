"""The lines of a log that show each host's transport."""

from __future__ import annotations

from typing import NamedTuple

from ...core.context import JobContext
from ...core.transport import Verdict
from ...logs.facts import Fact, Kind, LogFacts
from ...logs.parsers.btl_peers import RDMA_BTLS
from ...logs.parsers.libfabric import provider_verdict
from ...options.values import mca_is_on
from .fabrics import HCOLL, NVLINK, fabric_of_network, fabric_of_provider


class Proof(NamedTuple):
    verdict: Verdict
    lines: list[Fact]  # the first one names the host
    fabric: str | None = None

    @property
    def host(self) -> str:
        return self.lines[0].host


def nccl_proofs(facts: LogFacts) -> list[Proof]:
    """For each host its connections decide; without them its choice of network; without that what it found."""
    if nvlink := _nvlink_alone(facts):
        return [Proof("rdma", [fact], NVLINK) for fact in nvlink]
    providers = {fact.host: fact for fact in facts[Kind.NCCL_PROVIDER]}
    failed = {fact.host for fact in facts[Kind.OFI_FAILED]}
    # NCCL 2.4 and 2.5 name no choice. They try a plugin, then verbs, then sockets.
    sockets = {fact.host: fact for fact in facts[Kind.NCCL_SOCKET_INTERFACE]}
    disabled = [fact for fact in facts.setting(Kind.ENV, "NCCL_IB_DISABLE") if fact.host and fact.value[-2:] == "=1"]
    no_verbs = [*facts[Kind.NO_DEVICE], *facts[Kind.VERBS_MISSING], *disabled]
    tiers = [
        [_of_network(fact, providers) for fact in facts[Kind.NCCL_VIA]],
        [_of_network(fact, providers) for fact in facts[Kind.NCCL_CHOICE]],
        [_of_provider(fact, [fact]) for host, fact in providers.items() if host not in failed],
        [Proof("rdma", [fact]) for fact in facts[Kind.NCCL_RDMA_PORT] + facts[Kind.COMPLETION_ERROR]],
        [Proof("tcp", [sockets[fact.host], fact]) for fact in no_verbs if fact.host in sockets],
    ]
    proofs: list[Proof] = []
    for tier in tiers:
        decided = {proof.host for proof in proofs}
        new = [proof for proof in tier if proof.host not in decided and (proof.host or not decided)]
        proofs += _without_needless_doubt(new)
    return proofs


def _without_needless_doubt(proofs: list[Proof]) -> list[Proof]:
    """A name that we do not know, or that a splice cut short, casts no doubt on a host that other lines decide."""
    known = {proof.host for proof in proofs if proof.verdict != "unknown"}
    return [proof for proof in proofs if proof.verdict != "unknown" or proof.host not in known]


def _nvlink_alone(facts: LogFacts) -> list[Fact]:
    """NCCL counts hosts that NVLink joins as one node. It still chooses a network, but does not use it."""
    return [] if facts.nccl_spans_nodes or facts[Kind.NCCL_VIA] else facts[Kind.NVLINK_USED]


def _of_network(fact: Fact, providers: dict[str, Fact]) -> Proof:
    name = fact.value.removesuffix("/GDRDMA")
    if name in ("Socket", "FastSocket"):
        return Proof("tcp", [fact])
    if name == "IB" or name.startswith("IBext"):
        return Proof("rdma", [fact])
    if fabric := fabric_of_network(name):
        return Proof(fabric.verdict, [fact], fabric.name)
    provider = providers.get(fact.host) or next(iter(providers.values()), None)
    if provider and ("Libfabric" in name or name == "OFI"):
        return _of_provider(provider, [fact, provider])
    return Proof("rdma" if fact.value.endswith("/GDRDMA") else "unknown", [fact])


def _of_provider(provider: Fact, lines: list[Fact]) -> Proof:
    fabric = fabric_of_provider(provider.value)
    return Proof(provider_verdict(provider.value), lines, fabric.name if fabric else None)


def mpi_proofs(facts: LogFacts, context: JobContext) -> list[Proof]:
    """Each PML has its own way out: ob1 its BTLs, ucx its lanes, and cm an MTL. The others' lines do not count."""
    pmls = facts.values(Kind.PML)
    lanes = [Proof(_verdict(fact.value), [fact]) for fact in facts[Kind.UCX_LANES]]
    proofs = [Proof(_verdict(fact.value), [fact]) for fact in facts[Kind.MPI_FABRIC]]
    if "ucx" in pmls or (lanes and not pmls):
        proofs += lanes
    if "ob1" in pmls or not (pmls or lanes):
        proofs += _under_ob1(facts, context, lanes)
    if "cm" in pmls or not pmls:
        proofs += _without_needless_doubt([_of_provider(f, [f]) for f in facts[Kind.MPI_PROVIDER] + facts[Kind.MTL]])
    return proofs


def _under_ob1(facts: LogFacts, context: JobContext, lanes: list[Proof]) -> list[Proof]:
    proofs = [_of_btl(fact, context) for fact in facts[Kind.BTL]]
    if not uses_hcoll(facts, context) or all(proof.verdict == "rdma" for proof in proofs):
        return proofs
    # hcoll carries the collectives through UCX, whatever the BTLs are.
    return [proof._replace(fabric=HCOLL) for proof in lanes or [Proof("unknown", p.lines) for p in proofs]]


def _of_btl(fact: Fact, context: JobContext) -> Proof:
    btl = fact.value.partition(" ")[0]
    if btl == "ofi":  # it does not print its provider. By default it leaves out those that run on TCP
        allowed = [value for name, value in context.settings.mca.items() if name.endswith("ofi_provider_include")]
        return Proof(provider_verdict(allowed[0]) if allowed else "rdma" if context.fabric else "unknown", [fact])
    return Proof("rdma" if btl in RDMA_BTLS else _verdict(btl), [fact])


def _verdict(word: str) -> Verdict:
    return "rdma" if word == "rdma" else "tcp" if word == "tcp" else "unknown"


def uses_hcoll(facts: LogFacts, context: JobContext) -> bool:
    enabled = (facts.settings | context.settings).mca.get("coll_hcoll_enable")
    if facts[Kind.HCOLL_FAILED]:
        return False
    return mca_is_on(enabled) if enabled else bool(facts[Kind.HCOLL_SEEN])
