"""RDMA that is staged through host memory, on all connections or on some."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....logs.facts import Kind, LogFacts, quotes
from ...evidence import Evidence
from ...faults import Fault, Words
from ...transport.fabrics import NVLINK
from ...transport.libraries import is_rccl

_MEASURE = "That can be faster or slower, so measure: `hvd-timeline sweep nccl --out DIR -- COMMAND`."


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts, transport = evidence.facts, evidence.transport
    staged = [fact for fact in facts[Kind.NCCL_VIA] if not fact.value.endswith("/GDRDMA")]
    if not facts[Kind.NCCL_VIA] and not facts[Kind.GPUDIRECT_ON] and transport.fabric != NVLINK:
        staged = facts[Kind.GPUDIRECT_OFF]  # the log ends before NCCL's connections
    if transport.verdict != "rdma" or transport.carrier != "nccl" or not staged:
        return
    advice, settings = _cure(facts, is_partial=bool(transport.gpudirect))
    yield Fault(
        id=FindingId.PARTIAL_GPUDIRECT if transport.gpudirect else FindingId.NO_GPUDIRECT,
        facts=Words(
            summary="Only some connections use GPUDirect: the others are RDMA too, but staged through host memory."
            if transport.gpudirect
            else "GPUDirect is off: the gradients travel by RDMA, but are staged through host memory.",
            evidence=list(dict.fromkeys(quotes(staged, 1) + quotes(facts[Kind.GPUDIRECT_OFF], 1))),
            advice=advice,
            settings=settings,
        ),
    )


def _cure(facts: LogFacts, is_partial: bool) -> tuple[str, Settings]:
    reasons = facts.values(Kind.GPUDIRECT_OFF)
    if is_partial and facts.values(Kind.NCCL_STAGED) == {"send"} and not reasons:
        advice = "Only sends are staged, as NCCL prefers on hosts without NVLink. You can make them use GPUDirect too."
        return f"{advice} {_MEASURE}", Settings(env={"NCCL_NET_GDR_READ": "1"})
    if is_rccl(facts):
        advice = (
            "On AMD GPUs it needs the amdgpu driver's PeerDirect, or NCCL_DMABUF_ENABLE=1. If one of them is there, "
            "the GPU may be too far from the NIC: see `rocm-smi --showtopo` and NCCL_NET_GDR_LEVEL."
        )
        return advice, Settings()
    if is_partial or ("distance" in reasons and "no module" not in reasons):
        advice = (
            "NCCL finds the GPU too far from the NIC (see `nvidia-smi topo -m`). NCCL_NET_GDR_LEVEL allows it anyway."
        )
        return f"{advice} {_MEASURE}", Settings()
    advice = (
        "Load the nvidia-peermem module (nv_peer_mem on older drivers) on every host. If it is loaded, the GPU "
        "may be too far from the NIC: see `nvidia-smi topo -m` and NCCL_NET_GDR_LEVEL."
    )
    return advice, Settings()
