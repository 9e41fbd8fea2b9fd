"""What carried the gradients between hosts: by the counters, or else by the log. NCCL and MPI each choose their own."""

from __future__ import annotations

from dataclasses import replace

from ...core.context import JobContext
from ...core.transport import Carrier, Transport, Verdict
from ...logs.facts import Kind, LogFacts, quotes
from ...options.values import is_on
from .counters import WireVerdict
from .fabrics import FABRICS, NVLINK
from .proofs import Proof, mpi_proofs, nccl_proofs
from .rdma_expected import rdma_expected
from .single_host import known_hosts, single_host_evidence

_FAST_TCP = {fabric.name for fabric in FABRICS if fabric.verdict == "tcp"}
# No counter that we read sees their bytes as RDMA.
_UNCOUNTED = {NVLINK, *(fabric.name for fabric in FABRICS if fabric.name.endswith("FasTrak"))}
_MAYBE_NCCL = "this is MPI's transport: a job that uses NCCL shows NCCL's own only with NCCL_DEBUG=INFO"


def judge_transport(facts: LogFacts, context: JobContext, carrier: Carrier | None, wire: WireVerdict) -> Transport:
    """`carrier` is the library that the timeline shows carrying the gradients, if there is a timeline."""
    logged = _by_the_log(facts, context, carrier)
    if logged.verdict == "single-host" or logged.fabric in _UNCOUNTED:
        return logged
    if not wire.hosts:
        unused = [replace(entry, in_use=False) for entry in wire.traffic]
        return replace(logged, traffic=unused, counters_doubt=wire.doubt)
    verdict = _combined(set(wire.hosts.values()))
    agrees = logged.verdict in (verdict, "unknown")
    if not agrees and not wire.overrides_log:
        doubt = f"{wire.evidence[0]}. That contradicts the log, but it may be another job's traffic"
        return judge_transport(facts, context, carrier, WireVerdict(doubt=doubt, traffic=wire.traffic))
    overruled = [f"the counters overrule the log: {line}" for line in logged.evidence[:1]]
    return replace(
        logged,
        verdict=verdict,
        fallback=_is_fallback(verdict, logged.fabric if agrees else None, facts, context),
        fabric=logged.fabric if agrees else None,
        gpudirect=logged.gpudirect if agrees else None,
        basis="counters",
        evidence=[line for line in logged.evidence if line != _MAYBE_NCCL] + wire.evidence
        if agrees
        else wire.evidence + overruled,
        hosts=wire.hosts,
        traffic=wire.traffic,
    )


def _is_fallback(verdict: Verdict, fabric: str | None, facts: LogFacts, context: JobContext) -> bool | None:
    if verdict == "rdma" or fabric in _FAST_TCP:
        return False
    if verdict == "mixed" or rdma_expected(facts, context):
        return True
    return False if context.rdma_hardware is False else None


def _by_the_log(facts: LogFacts, context: JobContext, carrier: Carrier | None) -> Transport:
    guessed = carrier is None
    carrier = carrier or _likely_carrier(facts, context)
    if evidence := single_host_evidence(facts, context):
        return Transport(
            verdict="single-host",
            fallback=False,
            basis="log" if facts.files else "none",
            evidence=evidence,
            carrier=carrier,
        )
    if carrier == "nccl":
        proofs = nccl_proofs(facts)
    elif carrier == "gloo":  # Horovod builds Gloo for TCP only
        proofs = [Proof("tcp", [fact]) for fact in facts[Kind.HOST]] if len(known_hosts(facts, context)) > 1 else []
    else:
        proofs = mpi_proofs(facts, context) if carrier == "mpi" else []

    by_host: dict[str, set[Verdict]] = {}
    for proof in proofs:
        by_host.setdefault(proof.host, set()).add(proof.verdict)
    verdict = _combined({proof.verdict for proof in proofs})
    hosts = dict.fromkeys(sorted(known_hosts(facts, context)), _combined(set()))
    hosts |= {host: _combined(verdicts) for host, verdicts in by_host.items() if host}
    fabrics = {proof.fabric for proof in proofs}
    fabric = fabrics.pop() if len(fabrics) == 1 else None
    if verdict == "unknown":
        shown = quotes([proof.lines[0] for proof in proofs])
        return Transport(carrier=carrier, hosts=hosts, evidence=shown, fabric=fabric)

    evidence = ["the timeline shows Gloo, which uses TCP"] if carrier == "gloo" else []
    for side in ("tcp", "rdma"):
        of_side = [proof.lines for proof in proofs if proof.verdict == side]
        evidence += quotes([lines[0] for lines in of_side], 1 if verdict == "mixed" else 2)
        evidence += quotes([line for lines in of_side for line in lines[1:]], 1)
    if guessed and carrier == "mpi" and not facts[Kind.NCCL_SEEN] and "NCCL_DEBUG" not in context.settings.env:
        evidence.append(_MAYBE_NCCL)
    links = facts.values(Kind.NCCL_VIA) if carrier == "nccl" else set()
    return Transport(
        verdict=verdict,
        fallback=_is_fallback(verdict, fabric, facts, context),
        fabric=fabric,
        gpudirect=any(link.endswith("/GDRDMA") for link in links) if links else None,
        basis="log",
        evidence=list(dict.fromkeys(evidence)),
        carrier=carrier,
        hosts=hosts,
    )


def _combined(verdicts: set[Verdict]) -> Verdict:
    if {"rdma", "tcp"} <= verdicts:
        return "mixed"
    # TCP anywhere holds the whole ring back, whereas RDMA beside a network that we do not know proves nothing.
    return "tcp" if "tcp" in verdicts else "rdma" if verdicts == {"rdma"} else "unknown"


def _likely_carrier(facts: LogFacts, context: JobContext) -> Carrier | None:
    environment = (facts.settings | context.settings).env
    nccl_would_speak = environment.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE")
    if is_on(environment.get("HOROVOD_HIERARCHICAL_ALLREDUCE", "")):
        return "mpi"
    if "NCCL_DEBUG_FILE" in environment and not facts[Kind.WITHOUT_NCCL]:
        return "nccl"  # its silence in this log shows nothing
    if facts[Kind.NCCL_SEEN] or (facts[Kind.GPU_JOB] and not facts[Kind.WITHOUT_NCCL] and not nccl_would_speak):
        return "nccl"
    of_mpi = (Kind.PML, Kind.BTL_SEEN, Kind.UCX_LANES, Kind.MPI_FABRIC, Kind.MPI_PROVIDER, Kind.MTL)
    return "mpi" if any(facts[kind] for kind in of_mpi) else None
