"""The CPU cannot launch kernels as fast as the GPU runs them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....core.units import format_ms
from ....replay.model import Estimate
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...pricing import is_large, priced


def detect(evidence: Evidence) -> Iterator[Finding]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None:
        return
    cost = replay.saving(without(Loss.LAUNCHES))
    if not is_large(cost.ms, replay):
        return
    idle_ms = min(entry.launch_ms or 0 for entry in profile.ranks)
    finding = Finding(
        id=FindingId.LAUNCH_BOUND,
        severity="note",
        summary="The GPU waits for the CPU to launch its kernels.",
        evidence=[f"in each step, the GPU has nothing queued for {format_ms(idle_ms)} or more"],
        advice="Use a larger batch, torch.compile or CUDA graphs, and a fused optimizer (fused=True). Avoid .item() "
        "and .cpu() in the step, since they empty the GPU's queue. Network options will not help.",
    )
    overhead = evidence.step_times.overhead if evidence.step_times else None
    if overhead is None:
        finding.evidence.append("the profiler slows the CPU, so the job loses less without it")
        yield priced(finding, replace(cost, low_ms=0), replay, suspicion=True)
        return
    # The profiler's own time is spent on the CPU, so it is all part of this wait.
    profiler_ms = max(replay.table.mean_ms * overhead / (1 + overhead), 0)
    own_ms = max(cost.ms - profiler_ms, 0)
    finding.evidence.append(f"the profiler causes {format_ms(min(profiler_ms, cost.ms))} of that, which is left out")
    if not is_large(own_ms, replay):
        finding = replace(finding, summary="The GPU waits for kernel launches only under the profiler.", advice="")
    yield priced(finding, Estimate(own_ms, own_ms, own_ms), replay)
