"""Many small collectives, each of which pays the fixed cost of a call."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_bytes
from ....recording.collectives import PROBABLY_WAITS
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large

# Fewer collectives a step than this are not worth fusing further.
_MANY_COLLECTIVES = 4


class SmallCollectives(Struct, frozen=True, kw_only=True):
    per_step: float
    blocking_per_step: float
    median_bytes: float
    single_share: float | None  # of those that hold one tensor; None unless the library gathers tensors by itself
    were_ready_together: bool

    def words(self, job: Job) -> Words:
        lines = [f"the median collective holds {format_bytes(self.median_bytes)}"]
        if self.single_share is not None:
            lines.append(f"{self.single_share:.0%} of them hold a single tensor")
        framework = job.context.framework
        if self.blocking_per_step >= _MANY_COLLECTIVES:
            summary = f"The program makes {self.blocking_per_step:.0f} blocking calls per step, and waits for each one."
            return Words(summary, lines, framework.fewer_calls)
        summary = f"Gradients travel in {self.per_step:.0f} small collectives per step, not in a few fused ones."
        if framework.larger_buckets:
            return Words(summary, lines, framework.larger_buckets)
        if self.were_ready_together:
            advice = "They were ready together, so the fusion threshold is too low. It is in bytes: 64M is read as 64."
            return Words(summary, lines, advice, Settings(env={"HOROVOD_FUSION_THRESHOLD": str(128 << 20)}))
        advice = "They become ready one by one. A longer cycle gathers more of them; so does the optimizer's `groups`."
        return Words(summary, lines, advice, Settings(env={"HOROVOD_CYCLE_TIME": "5"}))


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    # Without a rank's trace, a wait for that rank looks like the fixed cost of a small collective.
    if replay is None or evidence.context.ranks == 1 or replay.table.lacks_ranks:
        return
    table, rows = replay.table, replay.table.own
    per_step = len(rows) / len(table.steps)
    # What a long cycle adds to each call is that finding's cost.
    short_cycle, fused = without(Loss.CYCLE), without(Loss.CYCLE, Loss.CALLS)
    if per_step < _MANY_COLLECTIVES or not is_large(replay.saved_ms(fused) - replay.saved_ms(short_cycle), replay):
        return
    facts = SmallCollectives(
        per_step=per_step,
        blocking_per_step=np.count_nonzero(rows.waits >= PROBABLY_WAITS) / len(table.steps) - 1,
        median_bytes=float(np.median(rows.bytes)),
        single_share=None if table.cycle.source == "none" else float((rows.tensors == 1).mean()),
        were_ready_together=bool((np.diff(rows.noticed_at_us) == 0).mean() > 0.5),
    )
    yield Fault(id=FindingId.UNFUSED, facts=facts, cure=Cure(fused, after=short_cycle))
