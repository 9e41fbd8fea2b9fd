"""Joins the faults of a few profiled steps with those that the light record shows in all steps.

A profile knows more of its own steps. The light record knows when a fault began, and sees what a profile cannot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.finding_ids import FindingId
from ...recording.phases import BETWEEN, LOADER
from ...replay.lockstep import Lockstep
from ..evidence import Evidence
from ..faults import Fault
from ..kinds import ALL_CLEAR
from ..ordering import by_importance, finding_groups
from .named_pauses import NamedPauses
from .onsets import SAME_COST_SHARE

# In a profile, collections and checkpoints look like these.
_LOOK_LIKE_A_PAUSE = (FindingId.NEGOTIATION_DELAY, FindingId.UNEVEN_WORK, FindingId.SLOW_STEPS)
_OF_THE_LIGHT_RECORD = (FindingId.NEGOTIATION_DELAY, FindingId.UNEVEN_WORK, FindingId.INPUT_BOUND)


def with_all_steps(
    profiled: list[Fault], timed: list[Fault], evidence: Evidence, pauses: Sequence[NamedPauses]
) -> list[Fault]:
    """`timed` has the faults of all steps, with their onsets."""
    if evidence.replay:
        numbers = evidence.replay.table.steps.number
        record = evidence.phases and evidence.phases.of_steps(numbers)
        window = Lockstep(record) if record and len(record.rows) else None
        profiled = [_with_the_runs_cost(fault, timed, evidence) for fault in profiled]
        timed = [fault for fault in timed if _adds_to_the_profile(fault, window)]
        if window:
            profiled = _without_look_alikes(profiled, window, pauses)
        profiled, timed = _with_onsets(profiled, timed, int(numbers[len(numbers) // 2]))

    known = {(fault.id, *fault.ranks) for fault in profiled}
    timed = [
        fault
        for fault in timed
        if _is_dated(fault) or ((fault.id, *fault.ranks) not in known and (fault.ranks or not _has(profiled, fault.id)))
    ]
    if any(fault.severity != "note" and fault.cost_ms_per_step for fault in timed):
        profiled = [fault for fault in profiled if fault.id != FindingId.COMPUTE_BOUND]
    return by_importance(finding_groups(profiled) + finding_groups(timed))


def _has(faults: list[Fault], name: FindingId) -> bool:
    return any(fault.id is name for fault in faults)


def _is_dated(fault: Fault) -> bool:
    return bool(fault.onset.from_step or fault.onset.until_step) and fault.price is not None


def _with_the_runs_cost(fault: Fault, timed: list[Fault], evidence: Evidence) -> Fault:
    """Uneven work differs much from step to step, so a few steps price it badly."""
    same = next((other for other in timed if other.id is FindingId.UNEVEN_WORK and not _is_dated(other)), None)
    if fault.id is not FindingId.UNEVEN_WORK or not same or not (evidence.phases and evidence.phases.shows_all_waits):
        return fault
    return replace(fault, price=same.price, severity=same.severity)


def _adds_to_the_profile(fault: Fault, window: Lockstep | None) -> bool:
    """Of a fault that was there in the profiled steps too, the profile's own verdict counts."""
    if fault.id in ALL_CLEAR or fault.id is FindingId.UNEXPLAINED_WAIT:
        return False
    if window is None or fault.id not in _OF_THE_LIGHT_RECORD or fault.onset.from_step:
        return True
    is_outside_a_loader = window.work_ms[:, BETWEEN].sum() > window.work_ms[:, LOADER].sum()
    if fault.id is FindingId.INPUT_BOUND and is_outside_a_loader and not window.record.on_gpu:
        return True  # on a CPU, a profile knows only the DataLoader
    costs_ms = (window.late.ms + window.uneven.ms, window.input_ms)
    return costs_ms[fault.id is FindingId.INPUT_BOUND] < (1 - SAME_COST_SHARE) * (fault.cost_ms_per_step or 0)


def _without_look_alikes(profiled: list[Fault], window: Lockstep, pauses: Sequence[NamedPauses]) -> list[Fault]:
    rows = window.record.rows
    named_s = sum(kind.row_costs_s[np.isin(kind.row_numbers, rows.number)].sum() for kind in pauses)
    paused_ms = window.gc_ms + rows.per_step_ms(np.array(named_s))

    def is_only_a_pause(fault: Fault) -> bool:
        is_really_late = bool(set(fault.ranks) & set(window.record.ranks[window.late.columns].tolist()))
        cost_ms = fault.cost_ms_per_step or 0
        return fault.id in _LOOK_LIKE_A_PAUSE and not is_really_late and 0 < SAME_COST_SHARE * cost_ms <= paused_ms

    return [fault for group in finding_groups(profiled) if not is_only_a_pause(group[0]) for fault in group]


def _with_onsets(profiled: list[Fault], timed: list[Fault], step: int) -> tuple[list[Fault], list[Fault]]:
    """A profile that was taken at this step, while a fault was there, shows the same fault or its cause."""
    for fault in list(timed):
        onset = fault.onset
        if not _is_dated(fault) or not (onset.from_step or 0) <= step < (onset.until_step or step + 1):
            continue
        groups = finding_groups(profiled)
        if fault.id is not FindingId.SLOWDOWN:
            same = [group for group in groups if group[0].id is fault.id and set(group[0].ranks) <= set(fault.ranks)]
            profiled = [one for group in groups if group not in same for one in group]
            continue
        cause = max(groups, key=lambda group: group[0].cost_ms_per_step or 0, default=[])
        if cause and (cause[0].cost_ms_per_step or 0) >= SAME_COST_SHARE * (fault.cost_ms_per_step or 0):
            profiled = [replace(one, onset=onset) if one in cause and one.price else one for one in profiled]
            timed = [one for one in timed if one is not fault]
    return profiled, timed
