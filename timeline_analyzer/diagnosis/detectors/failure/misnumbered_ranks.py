"""A start at which the processes do not add up to the job's size. It then hangs, or times out."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_ranks
from ....logs.errors.rules import Role
from ....logs.facts import Kind, LogFacts, quotes
from ...evidence import Evidence
from ...faults import Fault, Words

_CAUSE = "ranks-misnumbered"
# These follow from such a start.
_EFFECTS = ("rendezvous", "store-timeout", "port-in-use", "peer-gone", "time-limit", "cancelled", "terminated")
_TWICE_ADVICE = (
    "Give each host its own node rank: torchrun's --node_rank, or NODE_RANK. Under Slurm, start the script with srun, "
    "and set --ntasks-per-node to the number of devices on each host. If the job was only started twice, and this log "
    "lacks the other hosts, look at their logs."
)
_TOO_MANY_ADVICE = (
    "Start exactly as many processes as the world size, and only one launcher on each host. Check that no other job, "
    "and no process of an earlier try, uses the same address and port. After a restart, all hosts must start anew."
)


def detect(evidence: Evidence) -> Iterator[Fault]:
    facts = evidence.facts
    if facts[Kind.ALL_JOINED] or facts.steps or evidence.recording or evidence.step_times:
        return
    if too_many := facts[Kind.TOO_MANY_WORKERS]:
        workers, size = map(int, too_many[-1].value.split("/"))
        summary = f"The job cannot start: {workers:,} processes have joined, but its world size is {size:,}."
        words = Words(summary, quotes(too_many[-1:]), _TOO_MANY_ADVICE)
        yield Fault(id=FindingId.JOB_FAILED, severity="critical", facts=words, cause=_CAUSE)
    elif twice := _started_twice(facts):
        yield twice


def _started_twice(facts: LogFacts) -> Fault | None:
    again = [fact.value.split("/") for fact in facts[Kind.MEMBER_AGAIN]]
    if not again:
        return None
    size = again[0][1]
    seen = {int(fact.value.partition("/")[0]) for fact in facts[Kind.MEMBER] if fact.value.endswith(f"/{size}")}
    missing = sorted(set(range(int(size))) - seen)
    # A job that died of something else, and was started again, repeats its ranks too.
    others = [error for error in facts.errors if error.rule.role in (Role.CAUSE, Role.END) and not error.survived]
    if not missing or any(error.rule.name not in _EFFECTS for error in others):
        return None
    ranks = sorted(int(rank) for rank, own_size in again if own_size == size)
    summary = f"The job cannot start: {format_ranks(ranks)} of {size} started twice, and {format_ranks(missing)} never."
    words = Words(summary, quotes(facts[Kind.MEMBER_AGAIN], 1), _TWICE_ADVICE)
    return Fault(id=FindingId.JOB_FAILED, severity="warning", facts=words, cause=_CAUSE, ranks=ranks)
