"""Whether every rank is shown to be on one host. One host's log of a larger job must not pass for that."""

from __future__ import annotations

from ...core.context import JobContext
from ...core.units import counted
from ...logs.facts import Kind, LogFacts, quotes
from .separate_jobs import separate_jobs

_MOST_GPUS_OF_A_HOST = 8


def known_hosts(facts: LogFacts, context: JobContext) -> set[str]:
    return {fact.host for fact in facts[Kind.HOST] if fact.host} or set(context.hosts)


def world_size(facts: LogFacts, context: JobContext) -> int | None:
    stated = facts.values(Kind.NCCL_RANK) | facts.values(Kind.WORLD) | facts.values(Kind.NCCL_RING)
    return context.ranks or max((int(value.rpartition("/")[2]) for value in stated), default=None)


def single_host_evidence(facts: LogFacts, context: JobContext) -> list[str]:
    """Empty unless it is shown."""
    if separate_jobs(facts, context):
        return ["each host runs a job of its own"]
    hosts = {fact.host for fact in facts[Kind.HOST] if fact.host}
    if len(hosts) > 1:
        return []
    if len(context.hosts) == 1:
        return [f"the job has one host, {context.hosts[0]}"]
    world = world_size(facts, context)
    if world and hosts and _ranks_shown(facts, world) >= world and _is_one_machine(facts):
        return [f"the log shows all {counted(world, 'rank')} on {hosts.pop()}"]
    if facts.nccl_spans_nodes:
        return []
    if nodes := [fact for fact in facts[Kind.NCCL_NODES] if fact.value.endswith(f"/{world}")]:
        return quotes(nodes, 1)
    return ["the job has one rank"] if world == 1 else []


def may_be_one_host(facts: LogFacts, context: JobContext) -> bool:
    """Whether nothing shows a second host. NCCL chooses a network also for a job that never uses one."""
    if len(known_hosts(facts, context)) > 1 or len(context.hosts) > 1 or _has_several_addresses(facts):
        return False
    between_hosts = (Kind.NCCL_VIA, Kind.BTL, Kind.UCX_LANES, Kind.MPI_FABRIC)
    if facts.nccl_spans_nodes or any(facts[kind] for kind in between_hosts):
        return False
    return (world_size(facts, context) or 0) <= _MOST_GPUS_OF_A_HOST


def _ranks_shown(facts: LogFacts, world: int) -> int:
    nccl = {value.partition("/")[0] for value in facts.values(Kind.NCCL_RANK) if value.endswith(f"/{world}")}
    return max(
        len(nccl | facts.values(Kind.NCCL_NEIGHBOUR)),
        len(facts.values(Kind.PLACEMENT)),
        len(facts.values(Kind.MPI_PROCESS)),
    )


def _is_one_machine(facts: LogFacts) -> bool:
    """Containers often share a host name. But one host can also send through its own card."""
    if facts[Kind.BTL] or _has_several_addresses(facts):
        return False
    if not facts[Kind.NCCL_VIA] and not facts.nccl_spans_nodes:
        return True
    with_ranks = {value.split()[0] for value in facts.values(Kind.NCCL_PROCESS_RANK)}
    return bool(with_ranks) and with_ranks <= facts.values(Kind.PROCESS_WITH_ADDRESS)


def _has_several_addresses(facts: LogFacts) -> bool:
    addresses = facts.values(Kind.ADDRESS)
    interfaces = {(address.partition("=")[0], ":" in address) for address in addresses}
    return len(addresses) > len(interfaces)
