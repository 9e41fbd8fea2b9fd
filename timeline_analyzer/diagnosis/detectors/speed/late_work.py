"""A late rank whose own work is known, and the phase in which it loses the time."""

from __future__ import annotations

from statistics import fmean, median_low

import numpy as np
from msgspec import Struct

from ....core.units import format_ms, format_names, format_ranks
from ....recording.profile import WORK_PHASES, Profile, RankProfile
from ....recording.work import Work
from ...faults import Words
from ...job import Job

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
_BETWEEN_STEPS_ADVICE = (
    "Look at what that rank does between the optimizer and the next forward pass: reading data, logging, checkpoints."
)
_COMPUTE_ADVICE = (
    "Check that all ranks get batches of equal size and length. Then compare its host with the others: "
    "other users' processes, CPU binding{}."
)
_GPU_CLOCKS = ", GPU clocks (`nvidia-smi -q -d PERFORMANCE`)"


class LateWork(Struct, frozen=True, kw_only=True):
    ranks: list[int]
    own_ms: dict[str, float]  # for each phase
    usual_ms: dict[str, float]  # the same of the other ranks of their stage
    more_loader_ms: float
    shows_forward: bool
    on_gpu: bool
    is_pipeline: bool
    shows_phases: bool = True
    more_idle_ms: float = 0  # its device has nothing to do

    @property
    def phase(self) -> str | None:
        """None if no single phase is known to hold the delay."""
        phase = self._one_phase if self.shows_phases else None
        return phase if self.shows_forward or phase != "input" else None

    def words(self, job: Job) -> Words:
        hosts = job.hosts_of(self.ranks)
        subject = format_ranks(self.ranks).capitalize() + (f", on {format_names(hosts)}," if hosts else "")
        delay = format_ms(sum(self.own_ms.values()) - sum(self.usual_ms.values()))
        when = "in the measured step" if job.is_one_step else "for each step"
        whom = "the other ranks of that stage" if self.is_pipeline else "the other ranks"
        verb, pronoun = ("needs", "It loses") if len(self.ranks) == 1 else ("need", "They lose")
        is_late = f"{subject} {verb} {delay} more {when} than {whom}, which wait."
        if not self.shows_phases:
            return self._without_phases(is_late)
        return Words(
            summary=f"{is_late} {pronoun} the time {self._where()}.",
            evidence=[self._line(phase) for phase in self._phases[: 1 if self._one_phase else 2]],
            advice=f"{self._advice(job)} Network options will not help.",
        )

    def _without_phases(self, is_late: str) -> Words:
        own_ms, usual_ms = sum(self.own_ms.values()), sum(self.usual_ms.values())
        lines = [f"its own work takes {format_ms(own_ms)} there, and {format_ms(usual_ms)} elsewhere"]
        if self.more_idle_ms >= (own_ms - usual_ms) / 2:
            lines.append(f"its device has nothing to do for {format_ms(self.more_idle_ms)} of that difference")
            advice = "Look at what that rank's CPU does meanwhile: reading data, logging, checkpoints."
        else:
            advice = _COMPUTE_ADVICE.format(_GPU_CLOCKS if self.on_gpu else "")
        return Words(is_late, lines, f"{advice} Network options will not help.")

    def _extra_ms(self, phase: str) -> float:
        return max(self.own_ms[phase] - self.usual_ms[phase], 0)

    @property
    def _phases(self) -> list[str]:
        """The one that loses most comes first."""
        return sorted(WORK_PHASES, key=self._extra_ms, reverse=True)

    @property
    def is_in_both_passes(self) -> bool:
        passes = ("forward" if self.shows_forward or self.is_pipeline else "input", "backward")
        lesser, greater = sorted(self._extra_ms(phase) / max(self.usual_ms[phase], 1e-3) for phase in passes)
        return self.shows_phases and self._phases[0] in passes and lesser > _BOTH_PASSES_SHARE * greater

    @property
    def _one_phase(self) -> str | None:
        holds_most = self._extra_ms(self._phases[0]) >= _ONE_PHASE_SHARE * sum(map(self._extra_ms, WORK_PHASES))
        return self._phases[0] if holds_most and not self.is_in_both_passes else None

    def _where(self) -> str:
        if self._one_phase is None:
            return "in both passes" if self.is_in_both_passes else "in several phases"
        return _WHERE[self.phase] if self.phase else "in input or in the forward pass"

    def _line(self, phase: str) -> str:
        name = "input and forward together" if phase == "input" and not self.shows_forward else phase
        return f"{name} takes {format_ms(self.own_ms[phase])} there, and {format_ms(self.usual_ms[phase])} elsewhere"

    def _advice(self, job: Job) -> str:
        if self.phase != "input":
            return _COMPUTE_ADVICE.format(_GPU_CLOCKS if self.on_gpu else "")
        if self.more_loader_ms < self._extra_ms("input") / 2:
            return _BETWEEN_STEPS_ADVICE
        workers = job.context.framework.loader_workers
        return f"Give its DataLoader more workers ({workers}), and compare its host's disk and load with the others'."


def compare_with_peers(ranks: list[int], profile: Profile, work: Work) -> LateWork:
    peers = set(work.ranks[np.isin(work.stage, work.stage[np.isin(work.ranks, ranks)])].tolist()) - set(ranks)
    late = [entry for entry in profile.ranks if entry.rank in ranks]
    others = [entry for entry in profile.ranks if entry.rank in peers]
    usual_loader_ms = median_low(entry.loader_ms or 0 for entry in others)
    return LateWork(
        ranks=ranks,
        own_ms={phase: fmean(_phase_ms(entry, phase) for entry in late) for phase in WORK_PHASES},
        usual_ms={phase: median_low(_phase_ms(entry, phase) for entry in others) for phase in WORK_PHASES},
        more_loader_ms=fmean(entry.loader_ms or 0 for entry in late) - usual_loader_ms,
        shows_forward=profile.shows_forward,
        on_gpu=profile.on_gpu,
        is_pipeline=work.pipeline is not None,
        shows_phases=profile.shows_phases,
        more_idle_ms=fmean(map(_idle_ms, late)) - median_low(map(_idle_ms, others)),
    )


def _idle_ms(entry: RankProfile) -> float:
    return (entry.launch_ms or 0) + (entry.input_wait_ms or 0)


def _phase_ms(entry: RankProfile, phase: str) -> float:
    return entry.phase_ms[phase] if entry.phase_ms else 0
