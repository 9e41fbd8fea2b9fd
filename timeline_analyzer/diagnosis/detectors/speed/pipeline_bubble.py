"""The time in which a pipeline fills and drains. That is its schedule's price, and no fault of a link."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....replay.scenario import Scenario
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...pricing import is_large


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    pipeline = replay.table.pipeline if replay else None
    if replay is None or pipeline is None or not is_large(replay.bubble_ms, replay):
        return
    share = replay.bubble_ms / replay.table.mean_ms
    summary = (
        f"Even the pipeline's busiest stage is idle for {share:.0%} of the step, while the pipeline fills and drains."
    )
    lines = [f"that bubble takes {format_ms(replay.bubble_ms)}"]
    if not pipeline.microbatches:
        words = Words(summary, lines, "Cut the batch into more micro-batches. Record all ranks to see the gain.")
        yield Fault(id=FindingId.PIPELINE_BUBBLE, words=words)
        return
    more = pipeline.more_microbatches
    lines.append(f"{pipeline.stages} stages run {pipeline.microbatches} micro-batches; the cost is against {more}")
    advice = (
        f"Cut the batch into {more} micro-batches in place of {pipeline.microbatches}, or use an interleaved schedule. "
        "Smaller micro-batches use a GPU less well, so measure the gain. Network options will not help."
    )
    cure = Cure(Scenario(microbatches=more), is_suspicion=True)
    yield Fault(id=FindingId.PIPELINE_BUBBLE, words=Words(summary, lines, advice), cure=cure)
