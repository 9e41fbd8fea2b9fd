"""Completes the finding of a collective that timed out, from the graph of who waited for whom."""

from __future__ import annotations

import re
from dataclasses import replace

from ...core.snapshot import Snapshot, joined
from ...core.units import format_ms, format_ranks
from ...logs.errors.record import LoggedError
from ...logs.errors.rules import known_rules
from ..evidence import Evidence
from ..faults import Fault
from ..hangs.graph import Pattern
from ..hangs.verdict import Verdict, judge
from ..hangs.words import hang_fault
from ..transport.single_host import world_size

_LIMIT = re.compile(r"Timeout\(ms\)=(\d+)|waiting (\d+)ms")
# PyTorch counts collectives from 1. DDP's own start takes the first few.
_FIRST_COLLECTIVES = 2
_AT_START_ADVICE = (
    "This was the job's first collective, so the ranks may never have reached each other. Check the network first, "
    "with nccl-tests or `hvd-timeline doctor`."
)


def with_the_waits(fault: Fault, error: LoggedError, evidence: Evidence) -> Fault:
    """The rank that logs a timeout is its victim, so the fault names it no longer."""
    words, limit = fault.words(), _LIMIT.search(error.words)
    remarks = [f"the timeout was {format_ms(int(limit[1] or limit[2]))}"] if limit else []
    of_the_log = joined([*evidence.facts.snapshots, Snapshot(world=world_size(evidence.facts, evidence.context))])
    seen = evidence.snapshot
    snapshot = seen if seen and seen.is_live else joined([seen, of_the_log]) if seen else of_the_log
    verdict = judge(snapshot, is_ending=True) if snapshot else None
    fault = replace(fault, ranks=[], hosts=[])
    if verdict:
        own = hang_fault(verdict, evidence.host_of_rank)
        fault = replace(fault, ranks=own.ranks, hosts=own.hosts, stacks=[] if seen else own.stacks)
        remarks += [] if seen else [line for line in own.words().evidence if line not in words.evidence]
        if own.ranks:
            words = replace(words, summary=f"{words.summary} {own.summary}", advice=own.words().advice)
        if verdict.pattern is Pattern.DIFFERENT and not seen:
            rule = next(rule for rule in known_rules().all if rule.name == "ranks-differ")
            fault = replace(fault, cause=rule.name)
            words = replace(words, summary=f"The job died: a collective timed out, because {rule.meaning}.")
        if suspects := _suspects(verdict):
            fault = replace(fault, ranks=suspects)
            remarks.append(f"{format_ranks(suspects)} logged no timeout, and so may be the one that did not arrive")
        if _is_at_the_start(verdict):
            words = replace(words, advice=f"{_AT_START_ADVICE} {words.advice}")
    first, *others = words.evidence
    return replace(fault, facts=replace(words, evidence=[first, *remarks, *others]))


def _suspects(verdict: Verdict) -> list[int]:
    """If many are silent, the log is an excerpt, or the launcher ended them before their own timeout."""
    is_few = verdict.pattern is Pattern.UNSEEN and 2 * len(verdict.culprits) < len(verdict.graph.waits)
    return verdict.culprits if is_few else []


def _is_at_the_start(verdict: Verdict) -> bool:
    numbers = [wait.operation.number for wait in verdict.graph.waits.values() if wait.operation]
    return bool(numbers) and all(number is not None and number <= _FIRST_COLLECTIVES for number in numbers)
