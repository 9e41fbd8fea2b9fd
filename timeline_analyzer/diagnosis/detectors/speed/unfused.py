"""Many small collectives, each of which pays the fixed cost of a call."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_bytes
from ....recording.collectives import PROBABLY_WAITS
from ....recording.table import StepTable
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large

# Fewer collectives a step than this are not worth fusing further.
_MANY_COLLECTIVES = 4


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    # Without a rank's trace, a wait for that rank looks like the fixed cost of a small collective.
    if replay is None or evidence.context.ranks == 1 or replay.table.lacks_ranks:
        return
    table, rows, framework = replay.table, replay.table.own, evidence.context.framework
    per_step = len(rows) / len(table.steps)
    # What a long cycle adds to each call is that finding's cost.
    short_cycle, fused = without(Loss.CYCLE), without(Loss.CYCLE, Loss.CALLS)
    if per_step < _MANY_COLLECTIVES or not is_large(replay.saved_ms(fused) - replay.saved_ms(short_cycle), replay):
        return
    blocking_per_step = np.count_nonzero(rows.waits >= PROBABLY_WAITS) / len(table.steps) - 1
    if blocking_per_step >= _MANY_COLLECTIVES:
        summary = f"The program makes {blocking_per_step:.0f} blocking calls per step, and waits for each one."
        advice, settings = framework.fewer_calls, Settings()
    else:
        summary = f"Gradients travel in {per_step:.0f} small collectives per step, not in a few fused ones."
        advice, settings = (framework.larger_buckets, Settings()) if framework.larger_buckets else _fusion_advice(table)
    lines = [f"the median collective holds {format_bytes(float(np.median(rows.bytes)))}"]
    if table.cycle.source != "none":  # the library gathers tensors by itself
        lines.append(f"{(rows.tensors == 1).mean():.0%} of them hold a single tensor")
    yield Fault(
        id=FindingId.UNFUSED, words=Words(summary, lines, advice, settings), cure=Cure(fused, after=short_cycle)
    )


def _fusion_advice(table: StepTable) -> tuple[str, Settings]:
    seen_with_previous = np.diff(table.own.noticed_at_us) == 0
    if seen_with_previous.mean() > 0.5:
        advice = "They were ready together, so the fusion threshold is too low. It is in bytes: 64M is read as 64."
        return advice, Settings(env={"HOROVOD_FUSION_THRESHOLD": str(128 << 20)})
    advice = "They become ready one by one. A longer cycle gathers more of them; so does the optimizer's `groups`."
    return advice, Settings(env={"HOROVOD_CYCLE_TIME": "5"})
