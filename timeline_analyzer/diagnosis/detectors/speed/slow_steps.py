"""A few steps that are much slower than the rest: all ranks pause, or a transfer stalls."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....recording.steps import find_pauses
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...history.pause_facts import PAUSE_ADVICE, STALL_ADVICE
from ...job import Job
from ...load.link_state import with_packet_loss
from ...pricing import is_large
from ...rhythm import period_of
from .slow_transfer import has_backlog

_STEPS_SHOWN = 4


class SlowSteps(Struct, frozen=True):
    slow: int
    steps: int
    slowest_ms: dict[int, float]  # by their numbers
    median_ms: float
    period: int | None
    is_pause: bool  # otherwise transfers stall

    def words(self, job: Job) -> Words:
        examples = ", ".join(f"step {number} takes {format_ms(ms)}" for number, ms in self.slowest_ms.items())
        where = "outside communication, on all ranks" if self.is_pause else "in transfers"
        lines = [f"{examples}; the median is {format_ms(self.median_ms)}", f"most of the extra time is spent {where}"]
        if self.period:
            lines.append(f"they come every {self.period} steps, as a checkpoint or an evaluation does")
        return Words(
            summary=f"{self.slow} of {self.steps} steps {'is' if self.slow == 1 else 'are'} much slower than the rest.",
            evidence=lines,
            advice=PAUSE_ADVICE if self.is_pause else STALL_ADVICE,
        )


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None:
        return
    table, steps = replay.table, replay.table.steps
    # Stalls that leave a backlog on a GPU are a queue stall.
    has_stalls = any(f.cause == "sporadic" and not has_backlog(table, f) for f in evidence.transfer_faults)
    cure = without(Loss.PAUSES, Loss.STALLS) if has_stalls else without(Loss.PAUSES)
    slow = np.flatnonzero(find_pauses(replay.saved_us(cure), table.median_ms * 1e3))
    if not len(slow) or not is_large(replay.saved_ms(cure), replay):
        return
    worst = slow[np.argsort(-steps.length_us[slow], kind="stable")[:_STEPS_SHOWN]]
    facts = SlowSteps(
        slow=len(slow),
        steps=len(steps),
        slowest_ms={int(steps.number[step]): float(steps.length_us[step]) / 1e3 for step in worst},
        median_ms=table.median_ms,
        period=period_of(steps.number[slow]),
        is_pause=table.per_step_ms(replay.pauses_us) >= replay.saved_ms(cure) / 2,
    )
    fault = Fault(id=FindingId.SLOW_STEPS, facts=facts, cause=None if facts.is_pause else "sporadic", cure=Cure(cure))
    yield fault if facts.is_pause else with_packet_loss(fault, evidence.load)
