"""A pipeline's stage that has more work than the others, in every replica."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_names, format_ranks
from ....recording.columns import Array
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large
from .lateness import ON_TIME

# Stages are named together if each is at least this share as far above the mean as the busiest.
_SHARE_OF_BUSIEST = 0.6
_STAGES_SHOWN = 16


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
    subject = f"Stage {heavy[0]} has" if len(heavy) == 1 else f"Stages {format_names(heavy.tolist(), 8)} have"
    summary = f"{subject} more work than the pipeline's other stages, which wait. That is {format_ranks(ranks)}."
    times = format_names([format_ms(us / 1e3) for us in stage_us], _STAGES_SHOWN)
    lines = [f"counted from 0, the {len(stage_us)} stages compute for {times}"]
    advice = _moves(stage_us, heavy)
    if doubt := _may_be_its_host(evidence, ranks):
        lines.append(doubt)
        advice += " If the stages have equal layers already, compare that host with the others."
    yield Fault(
        id=FindingId.UNBALANCED_PIPELINE,
        words=Words(summary, lines, f"{advice} Network options will not help."),
        ranks=ranks,
        cure=cure,
    )


def _moves(stage_us: Array, heavy: Array) -> str:
    busiest, idlest = int(stage_us.argmax()), int(stage_us.argmin())
    surplus_us = stage_us[busiest] - stage_us.mean()
    amount = f"{surplus_us / stage_us[busiest]:.0%} of stage {busiest}'s work, or {format_ms(surplus_us / 1e3)}"
    sentences = [f"Move {amount}, to the other stages. Stage {idlest} has least."]
    if heavy.tolist() == [len(stage_us) - 1]:
        sentences.append("The last stage also computes the output layer and the loss, so give it fewer layers.")
    return " ".join(sentences)


def _may_be_its_host(evidence: Evidence, ranks: list[int]) -> str | None:
    """Only a replica on other hardware shows that the work is to blame."""
    hosts = {evidence.host_of_rank.get(rank) for rank in ranks}
    if len(ranks) == 1 or (len(hosts) == 1 and None not in hosts):
        return "that stage runs in one place only, so slower hardware there would look the same"
    return None
