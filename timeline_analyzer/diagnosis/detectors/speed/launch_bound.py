"""The CPU cannot launch kernels as fast as the GPU runs them."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...pricing import is_large


class LaunchWait(Struct, frozen=True):
    least_ms: float  # among the GPUs
    profiler_ms: float | None  # so much of it is the profiler's; None if that is not known
    is_only_the_profiler: bool

    def words(self, job: Job) -> Words:
        lines = [f"{job.in_each_step}, the GPU has nothing queued for {format_ms(self.least_ms)} or more"]
        if self.profiler_ms is None:
            lines.append("the profiler slows the CPU, so the job loses less without it")
        else:
            lines.append(f"the profiler causes {format_ms(self.profiler_ms)} of that, which is left out")
        if self.is_only_the_profiler:
            return Words("The GPU waits for kernel launches only under the profiler.", lines)
        advice = f"{job.context.framework.fewer_launches} Network options will not help."
        return Words("The GPU waits for the CPU to launch its kernels.", lines, advice)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None:
        return
    lost_ms = replay.saved_ms(without(Loss.LAUNCHES))
    if not is_large(lost_ms, replay):
        return
    overhead = evidence.step_times.overhead if evidence.step_times else None
    # The profiler's own time is spent on the CPU, so it is all part of this wait.
    profiler_ms = None if overhead is None else max(replay.table.mean_ms * overhead / (1 + overhead), 0)
    facts = LaunchWait(
        least_ms=min(entry.launch_ms or 0 for entry in profile.ranks),
        profiler_ms=profiler_ms and min(profiler_ms, lost_ms),
        is_only_the_profiler=not is_large(lost_ms - (profiler_ms or 0), replay),
    )
    cure = Cure(without(Loss.LAUNCHES), is_suspicion=profiler_ms is None, profiler_ms=profiler_ms)
    yield Fault(id=FindingId.LAUNCH_BOUND, facts=facts, cure=cure)
