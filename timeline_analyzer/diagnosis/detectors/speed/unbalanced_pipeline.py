"""A pipeline's stage that has more work than the others, in every replica."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_names, format_ranks
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large
from .lateness import ON_TIME

# Stages are named together if each is at least this share as far above the mean as the busiest.
_SHARE_OF_BUSIEST = 0.6
_STAGES_SHOWN = 16


class HeavyStages(Struct, frozen=True):
    heavy: list[int]
    ranks: list[int]  # of those stages
    stage_ms: list[float]  # what each stage computes
    is_in_one_place: bool  # no replica on other hardware shows that the work is to blame

    def words(self, job: Job) -> Words:
        heavy = self.heavy
        subject = f"Stage {heavy[0]} has" if len(heavy) == 1 else f"Stages {format_names(heavy, 8)} have"
        ranks = format_ranks(self.ranks)
        times = format_names([format_ms(ms) for ms in self.stage_ms], _STAGES_SHOWN)
        lines = [f"counted from 0, the {len(self.stage_ms)} stages compute for {times}"]
        sentences = [self._move()]
        if heavy == [len(self.stage_ms) - 1]:
            sentences.append("The last stage also computes the output layer and the loss, so give it fewer layers.")
        if self.is_in_one_place:
            lines.append("that stage runs in one place only, so slower hardware there would look the same")
            sentences.append("If the stages have equal layers already, compare that host with the others.")
        return Words(
            summary=f"{subject} more work than the pipeline's other stages, which wait. That is {ranks}.",
            evidence=lines,
            advice=" ".join([*sentences, "Network options will not help."]),
        )

    def _move(self) -> str:
        busiest, idlest = int(np.argmax(self.stage_ms)), int(np.argmin(self.stage_ms))
        surplus_ms = self.stage_ms[busiest] - float(np.mean(self.stage_ms))
        amount = f"{surplus_ms / self.stage_ms[busiest]:.0%} of stage {busiest}'s work, or {format_ms(surplus_ms)}"
        return f"Move {amount}, to the other stages. Stage {idlest} has least."


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or replay.all_ranks is None or replay.table.work is None or not replay.table.is_pipeline:
        return
    # A slow rank has its own finding, and its stage must not be charged with it.
    cure = Cure(without(Loss.STAGES, Loss.LATE_RANKS), after=ON_TIME)
    if not is_large(replay.saved_ms(cure.scenario) - replay.saved_ms(cure.after), replay):
        return
    work, stage_us = replay.table.work, replay.all_ranks.fair.stage_us
    beyond_us = stage_us - stage_us.mean()
    heavy = np.flatnonzero(beyond_us >= _SHARE_OF_BUSIEST * beyond_us.max())
    ranks = sorted(work.ranks[np.isin(work.stage, heavy)].tolist())
    hosts = {evidence.host_of_rank.get(rank) for rank in ranks}
    is_in_one_place = len(ranks) == 1 or (len(hosts) == 1 and None not in hosts)
    facts = HeavyStages(heavy.tolist(), ranks, (stage_us / 1e3).tolist(), is_in_one_place)
    yield Fault(id=FindingId.UNBALANCED_PIPELINE, facts=facts, ranks=ranks, cure=cure)
