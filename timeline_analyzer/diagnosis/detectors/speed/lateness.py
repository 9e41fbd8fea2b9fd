"""What is measured and said of late ranks in every source."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
from msgspec import Struct

from ....core.units import format_ms
from ....recording.table import StepTable
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure
from ...job import Job
from ...load.late_reason import Reason, reason_for
from ...rhythm import period_of

ON_TIME = without(Loss.LATE_RANKS)
TAKING_TURNS_ADVICE = (
    "Look for work that varies from rank to rank and step to step: batches of unequal size or length, a shared file "
    "system under the input pipeline, more busy threads than cores."
)


class LateSteps(Struct, frozen=True):
    late: int
    steps: int
    added_ms: float  # to each of the late ones
    period: int | None

    def lines(self) -> Iterator[str]:
        steps = f"{self.late} of {self.steps} steps" if self.steps > 1 else "the measured step"
        yield f"in {steps}, waiting for the last rank adds {format_ms(self.added_ms)}"
        if self.period:
            yield f"it happens every {self.period} steps, as a checkpoint or an evaluation on one rank does"


def count_latest_ranks(table: StepTable, named: Collection[int] = ()) -> int:
    """How many different ranks are the latest in some step, beside those that are named already."""
    delays = table.rank_delays and table.rank_delays[~np.isin(table.rank_delays.rank, list(named))]
    if not delays:
        return 0
    order = np.lexsort((delays.late_us, delays.step))
    return len(np.unique(delays.rank[order][np.diff(delays.step[order], append=-1) != 0]))


def taking_turns(latest_ranks: int) -> str:
    if latest_ranks > 1:
        return "Ranks wait for each other, but the late one changes from step to step."
    return "Ranks wait for each other, but no single rank causes most of that."


def reason_of(evidence: Evidence, replay: Replay, cost: Estimate, ranks: list[int]) -> Reason | None:
    return reason_for(evidence.load, max(cost.ms, 0) / replay.table.mean_ms, ranks) if replay.is_reliable else None


def are_late(ranks: list[int], job: Job) -> str:
    verb = "is" if len(ranks) == 1 else "are"
    return f"{job.with_hosts(ranks, begins_sentence=True)} {verb} late, and the others wait."


def late_steps(replay: Replay, cure: Cure) -> LateSteps:
    lost_us = replay.saved_us(cure.scenario) - replay.saved_us(cure.after)
    is_late = lost_us >= min(lost_us.mean() / 2, lost_us.max())
    period = period_of(replay.table.steps.number[is_late])
    return LateSteps(int(is_late.sum()), len(lost_us), float(lost_us[is_late].mean()) / 1e3, period)
