"""Describes a late rank from profiler traces: its host, and the phase in which it loses the time."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import fmean, median_low

import numpy as np

from ....core.units import format_ms, format_names, format_ranks
from ....recording.profile import WORK_PHASES, Profile, RankProfile
from ....recording.table import StepTable
from ...faults import Words

# One phase is named if it holds this share of the delay. Otherwise the rank is slow in everything.
_ONE_PHASE_SHARE = 0.6
# It is slow in both passes if one is longer by this share of the other's ratio. The backward pass is merely longer.
_BOTH_PASSES_SHARE = 0.5

_WHERE = {
    "input": "in input, before the forward pass",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer",
}
_LOADER_ADVICE = (
    "Give its DataLoader more workers (num_workers), and compare its host's disk and load with the others'."
)
_BETWEEN_STEPS_ADVICE = (
    "Look at what that rank does between the optimizer and the next forward pass: reading data, logging, checkpoints."
)
_COMPUTE_ADVICE = (
    "Check that all ranks get batches of equal size and length. Then compare its host with the others: "
    "other users' processes, CPU binding{}."
)
_GPU_CLOCKS = ", GPU clocks (`nvidia-smi -q -d PERFORMANCE`)"


@dataclass(frozen=True)
class LateWork:
    words: Words
    hosts: list[str]
    phase: str | None  # None if no single phase is known to hold the delay


def describe_late_ranks(ranks: list[int], profile: Profile, table: StepTable) -> LateWork:
    work = table.work
    assert work
    peers = set(work.ranks[np.isin(work.stage, work.stage[np.isin(work.ranks, ranks)])].tolist()) - set(ranks)
    late = [entry for entry in profile.ranks if entry.rank in ranks]
    others = [entry for entry in profile.ranks if entry.rank in peers]
    own_ms = {phase: fmean(_phase_ms(entry, phase) for entry in late) for phase in WORK_PHASES}
    usual_ms = {phase: median_low(_phase_ms(entry, phase) for entry in others) for phase in WORK_PHASES}
    extra_ms = {phase: max(own_ms[phase] - usual_ms[phase], 0) for phase in WORK_PHASES}
    phases = sorted(WORK_PHASES, key=lambda phase: -extra_ms[phase])
    is_one_phase = extra_ms[phases[0]] >= _ONE_PHASE_SHARE * sum(extra_ms.values())
    passes = ("forward" if profile.shows_forward or table.is_pipeline else "input", "backward")
    lesser, greater = sorted(extra_ms[phase] / max(usual_ms[phase], 1e-3) for phase in passes)
    is_in_both_passes = phases[0] in passes and lesser > _BOTH_PASSES_SHARE * greater
    is_one_phase &= not is_in_both_passes

    hosts = list(dict.fromkeys(entry.host for entry in late if entry.host))
    subject = format_ranks(ranks).capitalize() + (f", on {format_names(hosts)}," if hosts else "")
    delay = format_ms(sum(own_ms.values()) - sum(usual_ms.values()))
    where = _where(phases[0], profile) if is_one_phase else "in several phases"
    if is_in_both_passes:
        where = "in both passes"
    when = "for each step" if len(table.steps) > 1 else "in the measured step"
    whom = "the other ranks of that stage" if table.is_pipeline else "the other ranks"
    verb, pronoun = ("needs", "It loses") if len(ranks) == 1 else ("need", "They lose")
    lines = [
        f"{_name(phase, profile)} takes {format_ms(own_ms[phase])} there, and {format_ms(usual_ms[phase])} elsewhere"
        for phase in phases[: 1 if is_one_phase else 2]
    ]
    loader_ms = fmean(entry.loader_ms or 0 for entry in late) - median_low(entry.loader_ms or 0 for entry in others)
    words = Words(
        summary=f"{subject} {verb} {delay} more {when} than {whom}, which wait. {pronoun} the time {where}.",
        evidence=lines,
        advice=f"{_advice(phases[0] if is_one_phase else None, loader_ms, extra_ms, profile)} "
        "Network options will not help.",
    )
    is_phase_known = is_one_phase and (profile.shows_forward or phases[0] != "input")
    return LateWork(words, hosts, phases[0] if is_phase_known else None)


def _phase_ms(entry: RankProfile, phase: str) -> float:
    return entry.phase_ms[phase] if entry.phase_ms else 0


def _name(phase: str, profile: Profile) -> str:
    return "input and forward together" if phase == "input" and not profile.shows_forward else phase


def _where(phase: str, profile: Profile) -> str:
    return "in input or in the forward pass" if phase == "input" and not profile.shows_forward else _WHERE[phase]


def _advice(phase: str | None, loader_ms: float, extra_ms: dict[str, float], profile: Profile) -> str:
    if phase != "input" or not profile.shows_forward:
        return _COMPUTE_ADVICE.format(_GPU_CLOCKS if profile.on_gpu else "")
    return _LOADER_ADVICE if loader_ms >= extra_ms["input"] / 2 else _BETWEEN_STEPS_ADVICE
