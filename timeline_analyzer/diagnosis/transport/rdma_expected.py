"""Whether TCP was a fallback: the signs that RDMA was present, or asked for."""

from __future__ import annotations

import re

from ...core.context import JobContext
from ...core.units import format_gbit_s
from ...logs.facts import Kind, LogFacts, quotes
from ...options.intent import rdma_requests
from .fabrics import INTERFACE_KINDS, fabric_present, plugins_asked_for

_HARDWARE = (
    Kind.DEVICE_UNUSABLE,
    Kind.NCCL_RDMA_PORT,
    Kind.MPI_RDMA_PORT,
    Kind.OPENIB_NOT_ALLOWED,
    Kind.OPENIB_INIT_FAILED,
    Kind.PROVIDER_MISSING,
    Kind.OPENIB_NO_CONNECTION_SCHEME,
    Kind.QUEUES_REJECTED,
    Kind.PORT_DOWN,
    Kind.MEMLOCK,
)
# ib0, ibs85f0, ibp12s0: IP over InfiniBand.
_IPOIB = re.compile(r"ib[\dspPo_]")


def rdma_expected(facts: LogFacts, context: JobContext) -> list[str]:
    """The reasons to expect RDMA, as lines of evidence."""
    return firm_signs(facts, context) + plugin_signs(facts, context) + _by_the_link(context)


def firm_signs(facts: LogFacts, context: JobContext) -> list[str]:
    ipoib = [fact for kind in INTERFACE_KINDS for fact in facts[kind] if _IPOIB.match(fact.value)]
    hardware = [*ipoib, *(fact for kind in _HARDWARE for fact in facts[kind])]
    hardware += [fact for fact in facts[Kind.BTL] if fact.value.startswith("openib ")]
    reasons = [f"RDMA hardware is there: {quote}" for quote in quotes(hardware, 1)]
    if presence := fabric_present(facts, context):
        reasons.append(presence.evidence)
    elif context.rdma_hardware and not hardware:
        reasons.append("RDMA hardware is there: the hosts have an RDMA card")
    for name, value in rdma_requests(facts.settings | context.settings).items():
        shown = quotes(facts.setting(Kind.MCA, name) + facts.setting(Kind.ENV, name), 1)
        if not (presence and name == "FI_PROVIDER"):
            reasons.append(f"RDMA was asked for: {shown[0] if shown else f'{name}={value}'}")
    if (facts.settings | context.settings).env.get("NCCL_MNNVL_ENABLE") == "0":
        reasons += [f"NVLink between hosts is there: {quote}" for quote in quotes(facts[Kind.NVLINK_DOMAIN], 1)]
    return reasons


def plugin_signs(facts: LogFacts, context: JobContext) -> list[str]:
    """These are weak: images come with a plugin, whatever machine they run on."""
    if context.rdma_hardware is False:
        return []
    reasons = [f"the aws-ofi-nccl plugin is installed: {quote}" for quote in quotes(facts[Kind.OFI_PLUGIN], 1)]
    return reasons + [f"NCCL was told to load the plugin {name}" for name in plugins_asked_for(facts, context)]


def _by_the_link(context: JobContext) -> list[str]:
    gbit_s = context.fabric_gbit_s
    return [f"the job should be using a fabric of {format_gbit_s(gbit_s)}"] if gbit_s else []
