"""The slowest rank changes from step to step, because the ranks get different amounts of work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import counted, format_ms
from ....recording.columns import Array
from ....recording.roles import EXPERT
from ....recording.table import StepTable
from ....recording.work import Work
from ....replay.fair_work import FairWork
from ....replay.model import Replay
from ...faults import Cure, Fault, Words
from ...job import Job

# The inputs' sizes, or else the two passes, must account for this share of the differences between the ranks.
MOST_SHARE = 0.6
# Fewer steps do not show that the slowest rank changes.
_FEWEST_STEPS = 3

EVEN_BATCHES = (
    "Give the ranks equal work in each step. Group samples of like length, or pack them to a fixed number of tokens."
)
_EVEN_EXPERTS = (
    "Balance the experts' load: a load-balancing loss, a capacity limit, or another placement of the experts."
)
_EQUAL_INPUTS = "Look for work that depends on the data, such as experts' routing or the attention in packed sequences."


class RankWork(Struct, frozen=True):
    rank: int
    ms: float
    input_shape: str


class UnevenWork(Struct, frozen=True, kw_only=True):
    step: int  # in which the ranks differ most
    slowest: RankWork
    quickest: RankWork
    steps: int
    slowest_ranks: int  # how many take turns as the slowest
    is_by_inputs: bool  # the sizes of the layers' inputs explain it
    has_equal_batches: bool
    has_shapes: bool
    has_experts: bool
    lacks_ranks: bool

    def words(self, job: Job) -> Words:
        if self.is_by_inputs and self.has_equal_batches:
            summary = "The ranks get equal batches, but their later layers get inputs of different sizes."
            advice = _EVEN_EXPERTS if self.has_experts else _EQUAL_INPUTS
        elif self.is_by_inputs:
            summary = "The ranks get inputs of different sizes, and all wait for the one with the largest."
            advice = EVEN_BATCHES
        else:
            summary = "The ranks compute for different times, and the slowest one changes from step to step."
            without_shapes = f"{EVEN_BATCHES} {job.context.framework.how_to_get_shapes}".rstrip()
            advice = _EQUAL_INPUTS if self.has_shapes else without_shapes
        if advice is _EQUAL_INPUTS:
            advice += f" {'Busy' if job.shows_collections else 'Garbage collection and busy'} cores look the same."
        return Words(summary, list(self._evidence()), f"{advice} Network options will not help.")

    def _evidence(self) -> Iterator[str]:
        yield f"in step {self.step}, {self._works(self.slowest)}; {self._works(self.quickest)}"
        if self.steps > 1 and self.slowest_ranks == 1:
            yield f"rank {self.slowest.rank} has the most work in all {self.steps} steps"
        elif self.steps > 1:
            yield f"{counted(self.slowest_ranks, 'rank')} take turns as the slowest in {self.steps} steps"
        if not self.is_by_inputs and self.has_shapes:
            yield "the sizes of the inputs do not explain that"
        yield "the cost is against the same work shared out evenly, and it grows with the number of ranks"
        if self.lacks_ranks:
            yield "a rank that has no trace may be even slower"

    def _works(self, one: RankWork) -> str:
        shape = f" on {one.input_shape}" if self.is_by_inputs and not self.has_equal_batches else ""
        return f"rank {one.rank} works for {format_ms(one.ms)}{shape}"


def uneven_work(replay: Replay, work: Work, fair: FairWork, cure: Cure) -> Fault | None:
    """For lateness that names no rank. None if the ranks lose that time outside their compute."""
    is_usual = ~np.isin(work.ranks, list(cure.after.ranks or ()))
    own_us = work.from_stage_mean(work.own_us, is_usual)[is_usual]

    def share_of(part_us: Array) -> float:
        return float((work.from_stage_mean(part_us, is_usual)[is_usual] * own_us).sum() / max((own_us**2).sum(), 1))

    is_by_inputs = share_of(fair.by_inputs_us) >= MOST_SHARE
    takes_turns = len(replay.table.steps) >= _FEWEST_STEPS and _count_slowest(own_us) > 1
    if not is_by_inputs and not (takes_turns and share_of(work.compute_us) >= MOST_SHARE):
        return None
    return Fault(
        id=FindingId.UNEVEN_WORK,
        facts=_measure(replay.table, work, is_usual, is_by_inputs),
        cause="input-sizes" if is_by_inputs else None,
        cure=replace(cure, is_suspicion=replay.table.lacks_ranks),
    )


def _have_equal_batches(work: Work) -> bool:
    first_of_stage = np.unique(work.stage, return_index=True)[1][work.stage]
    return bool((work.input_shape == work.input_shape[first_of_stage]).all())


def _count_slowest(own_us: Array) -> int:
    return len(np.unique(own_us.argmax(axis=0)))


def _measure(table: StepTable, work: Work, is_usual: Array, is_by_inputs: bool) -> UnevenWork:
    beyond_us = np.where(is_usual[:, None], work.from_stage_mean(work.own_us, is_usual), -np.inf)
    slowest, step = map(int, np.unravel_index(beyond_us.argmax(), beyond_us.shape))
    peers = np.flatnonzero(is_usual & (work.stage == work.stage[slowest]))
    quickest = int(peers[work.own_us[peers, step].argmin()])

    def work_of(owner: int) -> RankWork:
        return RankWork(int(work.ranks[owner]), work.own_us[owner, step] / 1e3, str(work.input_shape[owner, step]))

    return UnevenWork(
        step=int(table.steps.number[step]),
        slowest=work_of(slowest),
        quickest=work_of(quickest),
        steps=len(table.steps),
        slowest_ranks=_count_slowest(beyond_us),
        is_by_inputs=is_by_inputs,
        has_equal_batches=_have_equal_batches(work),
        has_shapes=bool(work.input_elements.any()),
        has_experts=any(group.role == EXPERT for group in table.groups),
        lacks_ranks=table.lacks_ranks,
    )
