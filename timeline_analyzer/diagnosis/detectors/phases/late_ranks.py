"""Ranks that work longer than their peers, and the phase in which they do."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....recording.columns import Array
from ....recording.phases import BACKWARD, FORWARD, INPUT, LOADER, OPTIMIZER, PhaseRecord
from ...evidence import Evidence
from ...faults import Fault, Words
from ...job import Job
from ...load.late_reason import explain_lateness, reason_for
from ...pricing import in_lockstep
from ..speed.late_work import LateWork


class LateInSteps(Struct, frozen=True):
    work: LateWork
    late_steps: int
    steps: int
    lacks_ranks: bool

    def words(self, job: Job) -> Words:
        words = self.work.words(job)
        lines = [f"the others wait for that in {self.late_steps:,} of {self.steps:,} steps"] if self.steps else []
        lines += words.evidence
        if self.lacks_ranks:
            lines.append("a rank that has no record may be even later")
        return Words(words.summary, lines, words.advice)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    lockstep = evidence.lockstep
    if lockstep is None or not (measured := in_lockstep(lockstep.late.ms, evidence.level_ms)):
        return
    record, late = lockstep.record, lockstep.late
    ranks, own_ms = record.ranks[late.columns].tolist(), lockstep.work_ms[late.columns].mean(axis=0)
    more_loader_ms = float(own_ms[LOADER] - late.usual_ms[LOADER])
    # Without a mark of the forward pass, a DataLoader's own time is still known.
    shows_forward = record.shows_forward or more_loader_ms >= (own_ms - late.usual_ms).clip(0).sum() / 2
    work = LateWork(
        ranks=ranks,
        own_ms=_by_phase(own_ms, record, shows_forward),
        usual_ms=_by_phase(late.usual_ms, record, shows_forward),
        more_loader_ms=more_loader_ms,
        shows_forward=bool(shows_forward),
        on_gpu=record.on_gpu,
        is_pipeline=record.has_sends,
    )
    reason = reason_for(evidence.load, late.ms / measured.step_ms, ranks)
    explanation = explain_lateness(evidence.load, reason, ranks, has_own_advice=work.phase is not None)
    yield Fault(
        id=FindingId.NEGOTIATION_DELAY,
        facts=LateInSteps(work, late.steps, late.single_steps, record.lacks_ranks),
        cause=work.phase or (reason.cause if reason else None),
        ranks=ranks,
        hosts=evidence.job.hosts_of(ranks),
        is_in_compute=work.is_in_both_passes,
        explanation=explanation if reason else None,
        measured=measured,
    )


def _by_phase(ms: Array, record: PhaseRecord, shows_forward: bool) -> dict[str, float]:
    input_ms, forward_ms = float(ms[INPUT].sum()), float(ms[FORWARD])
    backward_ms, optimizer_ms = float(ms[BACKWARD]), float(ms[OPTIMIZER])
    if not record.shows_backward:  # as in a CUDA graph; the time belongs to no known phase
        forward_ms = backward_ms = (forward_ms + backward_ms + optimizer_ms) / 2
        optimizer_ms = 0
    elif not shows_forward:
        input_ms, forward_ms = input_ms + forward_ms, 0
    return {"input": input_ms, "forward": forward_ms, "backward": backward_ms, "optimizer": optimizer_ms}
