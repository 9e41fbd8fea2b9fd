"""Whether what was meant as one job is several, each with its own rank 0."""

from __future__ import annotations

from ...core.context import JobContext
from ...core.units import counted
from ...logs.facts import Fact, Kind, LogFacts, quotes


def separate_jobs(facts: LogFacts, context: JobContext) -> list[str]:
    """The lines that show it. Empty if none do."""
    if _has_crossed_the_network(facts):
        return []
    for zeros in (facts[Kind.RANK_ZERO], _zeros_of_nccl(facts)):
        if len({fact.host for fact in zeros if fact.host}) > 1:
            return quotes(zeros, 2)
    # Two of the launcher's ranks each said that it is rank 0.
    tagged = [fact for fact in facts[Kind.RANK_ZERO] if fact.value]
    if len({fact.value for fact in tagged}) > 1:
        return [fact.line.quote() for fact in tagged[:2]]
    if (context.ranks or 0) > 1 and facts.values(Kind.WORLD) == {"1"} and context.exit_code == 0:
        started = f"the launcher started {counted(context.ranks or 0, 'rank')}, but each counts only itself"
        return [f"{started}: {quotes(facts[Kind.WORLD], 1)[0]}"]
    return []


def _has_crossed_the_network(facts: LogFacts) -> bool:
    return facts.nccl_spans_nodes or bool(facts[Kind.NCCL_VIA] or facts[Kind.NVLINK_USED])


def _zeros_of_nccl(facts: LogFacts) -> list[Fact]:
    """A job can have a communicator on each host. It is several jobs only if no communicator reaches further."""
    ranks: dict[tuple[str, int], set[int]] = {}
    for fact in facts[Kind.NCCL_RANK]:
        rank, size = map(int, fact.value.split("/"))
        ranks.setdefault((fact.host, size), set()).add(rank)
    largest = max((size for _, size in ranks), default=0)
    stated = max(map(int, facts.values(Kind.WORLD)), default=0)
    if stated > largest or any(len(seen) < size for (_, size), seen in ranks.items()):
        return []
    return [fact for fact in facts[Kind.NCCL_RANK] if fact.value.startswith("0/")]
