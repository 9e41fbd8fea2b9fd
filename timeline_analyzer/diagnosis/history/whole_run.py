"""Whether the steps that are there in detail stand for the whole run. Only then may they clear it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import format_ms
from ...recording.bursts import SHORTEST_US
from ...recording.history import Stretch
from ..accounting import Account
from ..evidence import Evidence
from ..faults import Fault, Measured, Words
from ..job import Job
from ..kinds import ALL_CLEAR
from ..ordering import by_importance, finding_groups
from ..pricing import FEW_STEPS, NOTE_SHARE, WARNING_SHARE, priced
from .between_steps import share_between_steps
from .pauses import Timed, profile_shows_frequent_pauses

# Two means differ beyond doubt from this many standard errors.
_STANDARD_ERRORS = 4


class SlowerThanProfiled(Struct, frozen=True):
    run_ms: float
    profiled_ms: float
    first_profiled: int
    last_profiled: int
    other_step: int  # from the middle of the slower ones
    is_certain: bool

    def words(self, job: Job) -> Words:
        advice = f"Profile other steps too: `run --profile-steps {self.other_step}:{self.other_step + 12}`."
        run, profiled = format_ms(self.run_ms), format_ms(self.profiled_ms)
        figures = f"Over the run, a step takes {run}. The profiled steps took {profiled}"
        if not self.is_certain:
            return Words(f"{figures}, so they do not show where all of its time goes.", advice=advice)
        lines = [f"steps {self.first_profiled:,} to {self.last_profiled:,} were profiled"]
        return Words(f"{figures}, and do not show why.", lines, advice)


def without_pauses(stretches: Sequence[Stretch], timed: Timed, evidence: Evidence) -> list[Stretch]:
    """The pauses have their own finding, so they must not also raise a level. Steps that are there in detail stay."""
    paused = timed.pauses.number
    if evidence.replay:
        paused = np.setdiff1d(paused, evidence.replay.table.steps.number)
    return [replace(stretch, steps=stretch.steps[~np.isin(stretch.steps.number, paused)]) for stretch in stretches]


def with_whole_run(
    faults: list[Fault], pauses: list[Fault], timed: Timed | None, evidence: Evidence, account: Account | None
) -> list[Fault]:
    """Adds what only the times of all steps show, and then takes back an all-clear that they do not carry."""
    added = [priced(fault, None) for fault in pauses]
    faults = [fault for fault in faults if not any(_is_a_sample_of(kind, fault, evidence) for kind in pauses)]
    # A fault with steps of its own is of all steps, and not of the profiled ones.
    has_slowed = any(
        (fault.id == FindingId.SLOWDOWN and fault.severity != "note") or (evidence.phases and _has_own_steps(fault))
        for fault in faults
    )
    if timed and evidence.is_window and not has_slowed and (slower := _slower_than_profiled(timed, evidence)):
        added.append(priced(slower, None))
    stayed_attached = any(fault.id == FindingId.PROFILER_ATTACHED and fault.severity != "note" for fault in faults)
    compiles = any(fault.id is FindingId.RECOMPILATION for fault in faults)
    has_other_work = compiles or share_between_steps(evidence) >= NOTE_SHARE
    if added or stayed_attached or has_other_work or _loses_much_without_the_profiler(evidence, account):
        faults = [fault for fault in faults if fault.id not in ALL_CLEAR]
    return by_importance(finding_groups([*faults, *added])) if added else faults


def _has_own_steps(fault: Fault) -> bool:
    return bool(fault.price and (fault.price.step_ms or fault.onset.step_ms))


def _is_a_sample_of(pauses: Fault, fault: Fault, evidence: Evidence) -> bool:
    """The steps in detail held a few of the same pauses. Frequent ones in a profile are another fault."""
    is_alike = fault.id == pauses.id and fault.cause == pauses.cause and not _has_own_steps(fault)
    return is_alike and not profile_shows_frequent_pauses(evidence)


def _slower_than_profiled(timed: Timed, evidence: Evidence) -> Fault | None:
    """Too few steps precede the profiled ones to show a slowdown that begins just after them."""
    if evidence.replay is None:
        return None
    table = evidence.replay.table
    others = timed[~np.isin(timed.number, table.steps.number) & (timed.pause_us == 0)]
    if len(others) < FEW_STEPS:
        return None
    run_ms = timed.mean_ms - timed.pause_ms
    rise_ms = run_ms - table.mean_ms
    if rise_ms < WARNING_SHARE * table.mean_ms:
        return None

    # The profiled steps may be a lucky draw from the same steps as the others.
    deviation_ms = float(np.std(others.length_us / others.count)) / 1e3
    error_ms = deviation_ms * math.sqrt(1 / len(table.steps) + 1 / len(others))
    facts = SlowerThanProfiled(
        run_ms=run_ms,
        profiled_ms=table.mean_ms,
        first_profiled=int(table.steps.number[0]),
        last_profiled=int(table.steps.number[-1]),
        other_step=int(others.number[len(others) // 2]),
        is_certain=rise_ms >= _STANDARD_ERRORS * error_ms and bool(others.length_us.sum() >= SHORTEST_US),
    )
    if not facts.is_certain:
        return Fault(id=FindingId.UNLIKE_THE_RUN, facts=facts)
    measured = Measured(timed.mean_ms, table.mean_ms + timed.pause_ms, gravest="warning", has_own_steps=True)
    return Fault(id=FindingId.SLOWDOWN, severity="warning", facts=facts, measured=measured)


def _loses_much_without_the_profiler(evidence: Evidence, account: Account | None) -> bool:
    """A wait that is small beside the profiled step can be large beside the true one."""
    overhead = evidence.step_times.overhead if evidence.step_times else None
    if overhead is None or overhead < WARNING_SHARE or not account or not evidence.replay:
        return False
    true_step_ms = evidence.replay.table.mean_ms / (1 + overhead)
    return account.lost.high_ms >= WARNING_SHARE * true_step_ms
