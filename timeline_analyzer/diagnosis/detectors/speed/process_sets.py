"""Who is late in a job with Horovod's process sets, as far as rank 0's timeline shows that."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from ....core.units import format_names, format_ranks
from ....recording.table import StepTable
from ...faults import Words
from ...job import Job

_UNSEEN = "The timeline does not show the process sets that rank 0 is not in"
_CHECK_BOTH = (
    "Check the links with `hvd-timeline doctor`. To find a slow rank, compare the ranks' own times for one step, or "
    "record with `hvd-timeline run`, which samples each rank."
)
_RANK_OR_SET = Words(
    summary=f"The job waits for a late rank, or for a slow transfer in another process set. {_UNSEEN}.",
    evidence=["while one set's transfer runs on a CPU, Horovod holds up all other sets"],
    advice=_CHECK_BOTH,
)


class Doubt(Struct, frozen=True):
    """Why no rank is named. With no members, even a late rank is not certain."""

    members: Sequence[int] = ()
    set_size: int | None = None  # they are late in a set of this size; otherwise they are ranks that arrive together

    def words(self, job: Job) -> Words:
        if not self.members:
            return _RANK_OR_SET
        if self.set_size:
            return _members_are_late(self.members, self.set_size)
        return _may_wait_for_each_other(self.members)


def has_sets(table: StepTable, world: int | None) -> bool:
    return any(0 < group.size < (world or 0) for group in table.groups)


def blame(table: StepTable, size: int, members: list[int], world: int) -> list[int] | Doubt:
    """`members` are late in the group of that size. A set numbers its members from 0, and rank 0 is the first."""
    if not members:
        return Doubt()
    if size == world:
        return members if len(members) == 1 else Doubt(members)
    if ranks := next((group.ranks for group in table.groups if group.size == size), ()):
        return [ranks[member] for member in members]
    # Were these members late, the ranks outside their set would be early for all ranks' collective. They are not.
    if any(group.size == world for group in table.groups):
        return Doubt()
    return [0] if members == [0] else Doubt(members, size)


def _may_wait_for_each_other(ranks: Sequence[int]) -> Words:
    return Words(
        summary=f"Some ranks come late from a process set. {_UNSEEN}, so it does not show whom they wait for.",
        evidence=[f"{format_ranks(ranks)} arrive together; one of them may be slow, or the link between them"],
        advice=_CHECK_BOTH,
    )


def _members_are_late(members: Sequence[int], size: int) -> Words:
    noun, verb = ("Member", "is") if len(members) == 1 else ("Members", "are")
    return Words(
        summary=f"{noun} {format_names(members, 8)} of a process set of {size} ranks {verb} late, and the others wait.",
        evidence=["a slow transfer in a set that rank 0 is not in can look the same"],
        advice="The timeline does not give that member's rank in the job. Sort the set's ranks, and count from 0: "
        f"`process_set.ranks[{members[0]}]`. Then compare its host with the others.",
    )
