"""Completes what a line says of its host and rank, from the rest of the log."""

from __future__ import annotations

from msgspec import Struct

from ...logs.errors.record import LoggedError
from ...logs.errors.rules import Role
from ...logs.facts import Kind, LogFacts


class Place(Struct, frozen=True):
    host: str = ""
    rank: int | None = None

    def __bool__(self) -> bool:
        return bool(self.host) or self.rank is not None

    def __str__(self) -> str:
        if self.rank is None:
            return f"on {self.host}"
        return f"rank {self.rank}, on {self.host}" if self.host else f"rank {self.rank}"


def place_of(error: LoggedError, facts: LogFacts) -> Place:
    host, rank = error.origin.host, error.origin.rank
    if rank is None:
        rank = _ranks_of_processes(facts).get((host, error.origin.pid))
    return Place(host or hosts_of_ranks(facts).get(rank, ""), rank)


def failed_first(facts: LogFacts, file: str) -> Place:
    """The rank that the launcher saw fail first. Each host's torchrun names its own, so only this file's counts."""
    if facts[Kind.FAILED_FIRST]:
        named = [fact for fact in facts[Kind.FAILED_FIRST] if fact.line.file == file]
        return Place(named[0].host, int(named[0].value)) if len(named) == 1 else Place()
    for error in facts.errors:
        is_launchers = error.rule.reads_signal or error.rule.signals or error.words.startswith("Process name")
        if is_launchers and error.rule.role is not Role.HINT and not error.survived and error.origin.rank is not None:
            return place_of(error, facts)
    return Place()


def has_victims(facts: LogFacts, file: str) -> bool:
    """Whether other ranks failed because one had gone. Any of them can then be the first to exit."""
    return any(
        error.rule.role is Role.FOLLOWS and error.rule.name and not error.rule.from_outside
        for error in facts.errors
        if not error.survived and error.line.file == file
    )


def hosts_of_ranks(facts: LogFacts) -> dict[int | None, str]:
    hosts: dict[int | None, str] = {rank: host for (host, _), rank in _ranks_of_processes(facts).items()}
    return hosts | {int(fact.value): fact.host for fact in facts[Kind.PLACEMENT] + facts[Kind.FAILED_FIRST]}


def _ranks_of_processes(facts: LogFacts) -> dict[tuple[str, str], int]:
    """By the largest of NCCL's communicators, as only that one counts ranks as the job does."""
    entries = [(fact.host, *fact.value.split()) for fact in facts[Kind.NCCL_PROCESS_RANK]]
    largest = max((int(size) for *_, size in entries), default=0)
    return {(host, pid): int(rank) for host, pid, rank, size in entries if int(size) == largest}
