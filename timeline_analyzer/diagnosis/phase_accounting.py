"""Accounts for a step that was not profiled. The light record shows how long the ranks wait, but not why."""

from __future__ import annotations

import math
from collections.abc import Sequence

from msgspec import Struct

from ..core.finding_ids import FindingId
from ..core.units import format_ms
from ..host_state.slow_paths import SlowPaths
from ..replay.lockstep import Lockstep
from .evidence import Evidence
from .faults import Fault, Words
from .job import Job
from .kinds import kind_of
from .load.link_state import judge_paths
from .pricing import in_lockstep

PROFILE_ADVICE = "While the job runs, `hvd-timeline profile RUN` shows why."


class UnprofiledWait(Struct, frozen=True):
    least_ms: float  # that even the last rank waits
    for_others_ms: float

    def words(self, job: Job) -> Words:
        lines = [f"even the rank that comes last waits for {format_ms(self.least_ms)} in a step"]
        if self.for_others_ms >= self.least_ms / 10:
            lines.append(f"waiting for ranks that take turns adds {format_ms(self.for_others_ms)}")
        return Words("The ranks wait for communication, and these steps were not profiled.", lines, PROFILE_ADVICE)


class HardlyWaits(Struct, frozen=True):
    wait_ms: float
    step_ms: float

    def words(self, job: Job) -> Words:
        return Words(
            summary="The step's time goes to compute. Tuning the network will not help.",
            evidence=[f"waiting adds {format_ms(self.wait_ms)} to a step of {format_ms(self.step_ms)}"],
            advice="If the job is still too slow, profile it, and open a trace in Perfetto.",
        )


def account_for_the_waits(evidence: Evidence, lockstep: Lockstep, faults: Sequence[Fault]) -> Fault | None:
    """A pipeline waits by its schedule, which only a profile shows."""
    record = lockstep.record
    if record.has_sends or record.world == 1:
        return None
    uneven_ms = 0 if any(fault.id is FindingId.UNEVEN_WORK for fault in faults) else lockstep.uneven.ms
    wait_ms = lockstep.least_wait_ms + uneven_ms
    if evidence.slow_paths and (slow_link := _slow_link(evidence.slow_paths, lockstep, evidence.level_ms)):
        return slow_link
    if measured := in_lockstep(wait_ms, evidence.level_ms, "warning"):
        facts = UnprofiledWait(lockstep.least_wait_ms, uneven_ms)
        return Fault(id=FindingId.UNEXPLAINED_WAIT, facts=facts, measured=measured)
    has_fault = any(fault.measured or kind_of(fault).is_fatal for fault in faults)
    if has_fault or record.lacks_ranks or not record.shows_all_waits:
        return None
    return Fault(id=FindingId.COMPUTE_BOUND, facts=HardlyWaits(wait_ms, lockstep.step_ms))


def _slow_link(paths: SlowPaths, lockstep: Lockstep, step_ms: float) -> Fault | None:
    """Even the last rank waits for the transfers. On a sound link it would still wait for a part of that."""
    measured = in_lockstep(lockstep.least_wait_ms * (1 - 1 / (paths.factor or math.inf)), step_ms)
    if measured is None:
        return None
    link = judge_paths(paths)
    lines = [*link.evidence, f"even the rank that comes last waits for {format_ms(lockstep.least_wait_ms)} in a step"]
    facts = Words(f"{link.words.removesuffix('.')}.", lines, link.advice)
    return Fault(
        id=FindingId.SLOW_TRANSFER,
        facts=facts,
        cause="link",
        link_state=link.state,
        hosts=link.hosts,
        measured=measured,
    )
