"""The slowest rank changes from step to step, with its compute."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import counted, format_ms
from ....recording.phases import PASSES
from ...evidence import Evidence
from ...faults import Fault, Words
from ...job import Job
from ...pricing import in_lockstep
from ..speed.uneven_work import EVEN_BATCHES, MOST_SHARE

# A rank takes its turn if it is the slowest in steps that lose this share of all the time.
_TURN_SHARE = 0.05


class TakingTurns(Struct, frozen=True, kw_only=True):
    step: int  # in which the ranks differ most
    slowest: tuple[int, float]  # the rank, and its compute in ms
    quickest: tuple[int, float]
    slowest_ranks: int
    steps: int

    def words(self, job: Job) -> Words:
        slowest, quickest = (f"rank {rank} computes for {format_ms(ms)}" for rank, ms in (self.slowest, self.quickest))
        return Words(
            summary="The ranks compute for different times, and the slowest one changes from step to step.",
            evidence=[
                f"in step {self.step:,}, {slowest}; {quickest}",
                f"{counted(self.slowest_ranks, 'rank')} take turns as the slowest in {counted(self.steps, 'step')}",
                "the cost is against the same work shared out evenly, and it grows with the number of ranks",
            ],
            advice=f"{EVEN_BATCHES} Busy cores look the same. Network options will not help.",
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    lockstep = evidence.lockstep
    if lockstep is None or lockstep.uneven.compute_share < MOST_SHARE:
        return
    measured, excess_s, record = (
        in_lockstep(lockstep.uneven.ms, evidence.level_ms),
        lockstep.uneven.excess_s,
        lockstep.record,
    )
    lost_s = np.bincount(excess_s.argmax(axis=1), excess_s.max(axis=1), len(record.ranks))
    if not measured or lost_s.max() > (1 - _TURN_SHARE) * lost_s.sum():
        return
    singles, place = record.rows[record.rows.count == 1], int(excess_s.max(axis=1).argmax())
    compute_ms = 1e3 * singles.work_s[place][:, PASSES].sum(axis=1, dtype=float)
    slowest, quickest = ((int(record.ranks[column]), compute_ms[column]) for column in compute_ms.argsort()[[-1, 0]])
    facts = TakingTurns(
        step=int(singles.number[place]),
        slowest=slowest,
        quickest=quickest,
        slowest_ranks=int(np.count_nonzero(lost_s)),
        steps=len(singles),
    )
    yield Fault(id=FindingId.UNEVEN_WORK, facts=facts, measured=measured)
