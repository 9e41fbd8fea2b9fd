"""The ranks that Horovod's negotiation lacks, by its timeline or by its stall warning."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.snapshot import Absence
from ...logs.facts import Kind, LogFacts, quotes
from ...recording.recording import OpenNegotiation

_OPERATION = "Horovod's negotiation"
_MOST_ABSENCES = 100


def absent_from(negotiations: Sequence[OpenNegotiation], world: int | None) -> list[Absence]:
    """The response cache hides the ranks of a tensor that Horovod has seen before. Those give nothing."""
    tensors: dict[frozenset[int], str] = {}
    for negotiation in sorted(negotiations, key=lambda negotiation: negotiation.begin_us):
        if negotiation.ready_ranks and (absent := frozenset(range(world or 0)) - negotiation.ready_ranks):
            tensors.setdefault(absent, negotiation.tensor)
    return [
        Absence(ranks, _OPERATION, [f"the negotiation of {tensor} is open"], is_negotiation=True)
        for ranks, tensor in list(tensors.items())[:_MOST_ABSENCES]
    ]


def absent_by_the_log(facts: LogFacts, world: int | None) -> list[Absence]:
    """One for each set of tensors. The oldest form of the warning lists the ranks that are ready."""
    kinds = (Kind.STALL, Kind.STALL_MISSING, Kind.STALL_READY, Kind.STALL_SHUTDOWN)
    lines = list(dict.fromkeys(quote for kind in kinds for quote in quotes(facts[kind], 1)))
    listed = frozenset().union(*(ranks for _, ranks in facts.stall_groups))
    everyone = frozenset(range(world or max(listed, default=-1) + 1))
    groups = (everyone - ranks if kind is Kind.STALL_READY else ranks for kind, ranks in facts.stall_groups)
    missing = [group for group in dict.fromkeys(groups) if group] or [frozenset()]
    return [Absence(ranks, _OPERATION, lines, is_negotiation=True) for ranks in missing] if lines else []


def absent_rank_unknown(lines: Sequence[str]) -> Absence:
    return Absence(frozenset(), _OPERATION, list(lines), is_negotiation=True)
