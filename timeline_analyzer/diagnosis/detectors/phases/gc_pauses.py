"""Python's garbage collection stops a rank, and the others wait for it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import counted, format_ms
from ....recording.phases import GC
from ....replay.named_pauses import events_of
from ...evidence import Evidence
from ...faults import Fault, Words
from ...job import Job
from ...pricing import in_lockstep

# The ranks collect at different steps if the job loses this many times as much as one of them does.
_APART_FACTOR = 1.3


class Collections(Struct, frozen=True, kw_only=True):
    ranks: list[int]  # that collect much more than the others; empty if all do
    own_ms: float  # in a step, of the rank that collects most
    full_collections: int  # on all ranks
    longest_ms: float  # in one step
    steps: int
    are_apart: bool

    def words(self, job: Job) -> Words:
        if self.ranks:
            summary = f"Python's garbage collection stops {job.with_hosts(self.ranks)}, and the other ranks wait."
        elif self.are_apart:
            summary = "Python's garbage collection stops the ranks in different steps, and each time all others wait."
        else:
            summary = "Python's garbage collection stops the ranks."
        lines = [f"a rank collects for up to {format_ms(self.own_ms)} a step on average"]
        if self.full_collections:
            collections = counted(self.full_collections, "full collection")
            lines.append(f"the ranks made {collections} in {counted(self.steps, 'step')}")
        if self.longest_ms:
            lines.append(f"the longest pause took {format_ms(self.longest_ms)}")
        advice = (
            f"Call `gc.freeze()` {job.context.framework.when_to_freeze}, so that collections pass over what is there "
            "by then. If that is not enough, call `gc.disable()` there, and `gc.collect()` in the same step on all "
            "ranks. `hvd-timeline tune` tries both. Network options will not help."
        )
        return Words(summary, lines, advice)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    lockstep = evidence.lockstep
    if lockstep is None or not (measured := in_lockstep(lockstep.gc_ms, evidence.level_ms)):
        return
    record, own_ms = lockstep.record, lockstep.work_ms[:, GC]
    ranks = record.ranks[own_ms >= own_ms.max() / 4].tolist()
    facts = Collections(
        ranks=ranks if 2 * len(ranks) <= len(record.ranks) else [],
        own_ms=float(own_ms.max()),
        full_collections=int(events_of(record.rows, GC).sum()),
        longest_ms=1e3 * float(np.max(record.rows.work_s[record.rows.count == 1, :, GC], initial=0)),
        steps=int(record.rows.count.sum()),
        are_apart=bool(lockstep.gc_ms >= _APART_FACTOR * own_ms.max()),
    )
    yield Fault(id=FindingId.GC_PAUSES, facts=facts, ranks=facts.ranks, measured=measured)
