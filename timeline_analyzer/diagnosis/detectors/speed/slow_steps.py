"""A few steps that are much slower than the rest: all ranks pause, or a transfer stalls."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....recording.steps import find_pauses
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...history.pauses import PAUSE_ADVICE, STALL_ADVICE
from ...load.link_state import with_packet_loss
from ...pricing import is_large
from ...rhythm import period_of
from .slow_transfer import has_backlog

_STEPS_SHOWN = 4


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
    examples = ", ".join(f"step {steps.number[n]} takes {format_ms(steps.length_us[n] / 1e3)}" for n in worst)
    is_pause = table.per_step_ms(replay.pauses_us) >= replay.saved_ms(cure) / 2
    lines = [
        f"{examples}; the median is {format_ms(table.median_ms)}",
        f"most of the extra time is spent {'outside communication, on all ranks' if is_pause else 'in transfers'}",
    ]
    if period := period_of(steps.number[slow]):
        lines.append(f"they come every {period} steps, as a checkpoint or an evaluation does")
    fault = Fault(
        id=FindingId.SLOW_STEPS,
        words=Words(
            summary=f"{len(slow)} of {len(steps)} steps {'is' if len(slow) == 1 else 'are'} much slower than the rest.",
            evidence=lines,
            advice=PAUSE_ADVICE if is_pause else STALL_ADVICE,
        ),
        cause=None if is_pause else "sporadic",
        cure=Cure(cure),
    )
    yield fault if is_pause else with_packet_loss(fault, evidence.load)
