"""What a log shows of a broken verbs set-up, whichever library ran into it."""

from __future__ import annotations

from collections.abc import Sequence

from ...host_state.facts import HostFacts
from ...logs.facts import Fact, Kind, LogFacts, quotes
from ..transport.cures import DEVICE_ADVICE, PROVIDER_ADVICE, VERBS_ADVICE, Cause

# libibverbs also complains of providers for cards that the host lacks. Without the hosts' facts, these count.
_COMMON_DEVICES = ("mlx4", "mlx5", "efa", "irdma", "bnxt_re", "hfi1", "rxe", "siw")


def symptom(name: str, clause: str, advice: str, lines: list[Fact]) -> Cause:
    return Cause(name, clause, advice, quotes(lines, 1), hosts=hosts_of(lines), is_symptom=True)


def hosts_of(lines: list[Fact]) -> list[str]:
    return sorted({fact.host for fact in lines if fact.host})


def verbs_cause(facts: LogFacts, hosts: Sequence[HostFacts], library: str) -> Cause | None:
    if lines := facts.with_value(Kind.VERBS_MISSING, library):
        return symptom("libibverbs-missing", "libibverbs is missing", VERBS_ADVICE, lines)
    devices = [port.device for host in hosts for port in host.rdma_ports or []] or _COMMON_DEVICES
    needed = [fact for fact in facts[Kind.DRIVER_NOT_LOADED] if any(name.startswith(fact.value) for name in devices)]
    if lines := facts[Kind.PROVIDER_MISSING] or needed:
        clause = "libibverbs lacks the provider for the RDMA device"
        return symptom("libibverbs-missing", clause, PROVIDER_ADVICE, lines)
    if lines := facts.with_value(Kind.DEVICE_UNUSABLE, library):
        return symptom("device-unusable", "the RDMA device could not be opened", DEVICE_ADVICE, lines)
    return None
