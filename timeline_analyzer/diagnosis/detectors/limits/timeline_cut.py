"""A timeline that lacks steps: its disk was full, or `run --max-timeline` dropped parts of it."""

from __future__ import annotations

from collections.abc import Iterator

from ....core.finding_ids import FindingId
from ....core.units import counted, format_bytes
from ....logs.facts import Kind, quotes
from ...evidence import Evidence
from ...faults import Fault, Words

_RANGES_SHOWN = 6


def detect(evidence: Evidence) -> Iterator[Fault]:
    recording, history = evidence.recording, evidence.history
    lines = quotes(evidence.facts[Kind.TIMELINE_STOPPED], 1)
    lines += [f"the disk that it went to on {host} was full" for host in evidence.samples.full_disks]
    if lines:
        last = f" It ends after step {history.steps.number[-1]:,}." if history and len(history.steps) else ""
        yield Fault(
            id=FindingId.TIMELINE_CUT,
            severity="warning",
            facts=Words(
                summary=f"The timeline was cut: Horovod stops writing on a full disk.{last} "
                "Later steps are not judged.",
                evidence=lines,
                advice="Record on a disk with more room. Under `hvd-timeline run`, set HVD_TIMELINE_SCRATCH to a local "
                "folder, or lower --max-timeline.",
            ),
        )
    if recording and recording.dropped_bytes:
        kept = recording.kept_ranges()
        ranges = ", ".join(f"{first:,} to {stop - 1:,}" for first, stop in kept[:_RANGES_SHOWN])
        more = f", and {len(kept) - _RANGES_SHOWN} more stretches" if len(kept) > _RANGES_SHOWN else ""
        has_summary = history is not None and len(history.steps) > len(recording.steps)
        rest = "Every other step has a summary row." if has_summary else "Its run folder has a row for every step."
        if (first_unknown := recording.first_unknown_step) is not None:
            rest = (
                f"Some steps were lost before they were counted, so the job's own numbers are unknown from step "
                f"{first_unknown:,} on. Evidence and --steps count only the steps that arrived."
            )
        yield Fault(
            id=FindingId.TIMELINE_DROPPED,
            facts=Words(
                summary=f"To stay within --max-timeline, {format_bytes(recording.dropped_bytes)} of the timeline were "
                f"dropped. {counted(sum(stop - first for first, stop in kept), 'step')} are there in detail. {rest}",
                evidence=[f"in detail: steps {ranges}{more}"] if kept else [],
            ),
        )
