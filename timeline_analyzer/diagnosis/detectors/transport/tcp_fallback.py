"""Gradients that travel over TCP: as a fallback from RDMA, or for lack of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.findings import Severity
from ....core.units import format_names
from ....logs.facts import Kind
from ...causes.fallback import find_cause
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.cures import Cause
from ...transport.libraries import library_name
from ...transport.rdma_expected import firm_signs, plugin_signs, rdma_expected
from ...transport.single_host import may_be_one_host
from .transport_unknown import way_to_find_out

_NEED_A_CARD = ("efa-not-used", "plugin-failed", "plugin-missing")


def detect(evidence: Evidence) -> Iterator[Fault]:
    transport = evidence.transport
    if transport.basis == "bandwidth":
        advice, settings = way_to_find_out(evidence)
        yield Fault(
            id=FindingId.TCP_FALLBACK,
            severity="warning",
            facts=Words(
                summary="The job may have fallen back from RDMA to TCP. Only its log can prove that.",
                evidence=transport.evidence,
                advice=advice,
                settings=settings,
            ),
        )
    elif transport.verdict in ("tcp", "mixed") and not (transport.fabric and transport.fallback is False):
        yield _tcp(evidence)


def _tcp(evidence: Evidence) -> Fault:
    facts, context, transport = evidence.facts, evidence.context, evidence.transport
    library = library_name(transport, facts)
    on_tcp = [host for host, verdict in transport.hosts.items() if verdict in ("tcp", "mixed")]
    of_these = facts.of_hosts(set(on_tcp)) if transport.verdict == "mixed" and on_tcp else facts
    cause = find_cause(of_these, context, transport.carrier, evidence.hosts)
    if transport.fallback and context.rdma_hardware is False and (not cause or cause.id in _NEED_A_CARD):
        advice = "Run on hosts that have one. In a container or virtual machine, check that the card is passed in."
        cause = Cause("no-hardware", "the hosts show no RDMA card", advice)
    because = f", because {cause.clause}" if cause else ""
    cause = cause or _unknown_cause(evidence)
    expected = [line for line in rdma_expected(facts, context) if not line.endswith(tuple(cause.evidence))]
    lines, advice = list(dict.fromkeys(transport.evidence + cause.evidence + expected[:2])), _advice(cause, evidence)

    def fault(name: FindingId, severity: Severity, summary: str, advice: str) -> Fault:
        words = Words(summary, lines, advice, cause.settings)
        return Fault(id=name, severity=severity, facts=words, cause=cause.id or None, hosts=cause.hosts)

    if transport.verdict == "mixed":
        where = format_names(on_tcp) or "some hosts"
        summary = f"The hosts disagree: {library} uses RDMA, but TCP on {where}{because}."
        return fault(FindingId.TCP_FALLBACK, "critical", summary, advice)
    if transport.fallback and not rdma_expected(facts, replace(context, link_gbit_s=None)):
        summary = f"{library} uses TCP{because}. If the link given by --link is an RDMA fabric, that is a fallback."
        advice = f"On plain Ethernet this is normal: then write the rate as in --link 25GbE. If not: {advice}"
        return fault(FindingId.TCP_FALLBACK, "warning", summary, advice)
    if transport.fallback:
        doubts = _doubts(evidence)
        summary = " ".join([f"{library} fell back from RDMA to TCP{because}.", *doubts])
        return fault(FindingId.TCP_FALLBACK, "warning" if doubts else "critical", summary, advice)
    if transport.fallback is False:
        summary = f"{library} sends the gradients over TCP; these hosts have no RDMA card."
        return Fault(id=FindingId.TCP_IN_USE, facts=Words(summary, lines), cause=cause.id or None)
    summary = f"{library} sends the gradients over TCP{because}. Nothing shows whether these hosts have RDMA."
    advice = f"On plain Ethernet this is normal. If they have InfiniBand, RoCE or EFA, it is a fallback. {advice}"
    return fault(FindingId.TCP_IN_USE, "note", summary, advice)


def _doubts(evidence: Evidence) -> list[str]:
    facts, context, transport = evidence.facts, evidence.context, evidence.transport
    doubts = []
    if plugin_signs(facts, context) and not firm_signs(facts, context) and not context.fabric_gbit_s:
        doubts.append("On hosts with no such card, as on instances without EFA, that is normal.")
    if transport.basis == "log" and not evidence.recording and may_be_one_host(facts, context):
        doubts.append("The log shows no second host: if the job has none, this costs nothing.")
    return doubts


def _unknown_cause(evidence: Evidence) -> Cause:
    if not evidence.hosts:
        return Cause(
            "", "", f"The log does not say why. {evidence.context.framework.host_checker} looks for the cause."
        )
    advice = (
        "The log does not say why, and the hosts show no fault. If the job runs in a container, check there that "
        "`ibv_devinfo` shows an ACTIVE port, and that the library was built with RDMA support."
    )
    return Cause("", "", advice)


def _advice(cause: Cause, evidence: Evidence) -> str:
    sentences = [cause.advice]
    if cause.is_symptom and not evidence.hosts:
        sentences.insert(0, f"{evidence.context.framework.host_checker} checks every host.")
    own = evidence.context.settings.mca.keys() - evidence.facts.pairs(Kind.MCA_FILE).keys()
    if (repeated := sorted(own & cause.settings.mca.keys())) and evidence.context.launcher == "openmpi":
        sentences[-1] = sentences[-1].rstrip(":.") + "."
        sentences.append(
            f"mpirun refuses a parameter that is given twice, so take the command's own {' and '.join(repeated)} out:"
        )
    return " ".join(sentences)
