"""The time in which a pipeline fills and drains. That is its schedule's price, and no fault of a link."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....replay.scenario import Scenario
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large


class Bubble(Struct, frozen=True):
    ms: float
    share: float  # of the step
    stages: int
    microbatches: int  # 0 where that is not known
    more_microbatches: int

    def words(self, job: Job) -> Words:
        summary = (
            f"Even the pipeline's busiest stage is idle for {self.share:.0%} of the step, "
            "while the pipeline fills and drains."
        )
        lines = [f"that bubble takes {format_ms(self.ms)}"]
        if not self.microbatches:
            return Words(summary, lines, "Cut the batch into more micro-batches. Record all ranks to see the gain.")
        now, more = self.microbatches, self.more_microbatches
        lines.append(f"{self.stages} stages run {now} micro-batches; the cost is against {more}")
        advice = (
            f"Cut the batch into {more} micro-batches in place of {now}, or use an interleaved schedule. "
            "Smaller micro-batches use a GPU less well, so measure the gain. Network options will not help."
        )
        return Words(summary, lines, advice)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    pipeline = replay.table.pipeline if replay else None
    if replay is None or pipeline is None or not is_large(replay.bubble_ms, replay):
        return
    share, more = replay.bubble_ms / replay.table.mean_ms, pipeline.more_microbatches
    yield Fault(
        id=FindingId.PIPELINE_BUBBLE,
        facts=Bubble(replay.bubble_ms, share, pipeline.stages, pipeline.microbatches, more),
        cure=Cure(Scenario(microbatches=more), is_suspicion=True) if pipeline.microbatches else None,
    )
