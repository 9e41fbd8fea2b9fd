"""Steps that have become slower than they were, by more than any other finding explains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import Struct

from ...core.finding_ids import FindingId
from ...core.units import format_bytes, format_gbit_s, format_ms
from ...host_state.load import HostLoad, links_in_use
from ...host_state.slow_paths import find_slow_paths
from ...recording.phases import BACKWARD, FORWARD, OPTIMIZER, WORK
from ...recording.steps import PHASES
from ...replay.lockstep import Lockstep
from ..evidence import Evidence
from ..faults import Explanation, Fault, Measured, Words
from ..job import Job
from ..level import Level
from ..load.late_reason import reasons, throttle_of
from ..load.link_state import FULL_SHARE_OF_LIMIT, judge_loss, judge_paths
from ..pricing import WARNING_SHARE
from .logged_input import because_of_input

_PATH_FELL_FACTOR, _MORE_BYTES_FACTOR = 2, 1.1
# A wait for the disk is named if it has grown by this share of the slowdown.
_DISK_SHARE = 0.4
_PHASE_WORDS = {
    "transfer": "in transfers",
    "copy": "in copies",
    "waiting_for_data": "in waiting for the GPU",
    "queue": "in the GPU's queue",
    "negotiation": "in waiting for other ranks",
    "outside": "outside communication",
}
_OUTSIDE_ADVICE = (
    "Look at what changed then on all ranks: longer samples, a new phase of training, data that is no longer cached, "
    "memory that fills up. Network options will not help."
)
_PROFILE_ADVICE = (
    "No profile explains it. While the job runs, take one: `hvd-timeline profile RUN`. "
    "In a new run, profile these steps: `run --profile-steps {}:{}`."
)
_LOG_ADVICE = (
    "Read what the log says just before that step. A log does not show whether a rank, a link or the work has changed. "
    "A job under `hvd-timeline run` does."
)
_DROPPED_ADVICE = "Only a summary of these steps was kept. To keep more, raise `run --max-timeline`."


class Slowdown(Struct, frozen=True, eq=False):
    now: Level
    usual: Level
    phase: str | None  # that has grown most; None where only the steps' lengths are known

    def words(self, job: Job) -> Words:
        now, usual = self.now, self.usual
        lines = [f"steps {usual.first_step:,} to {usual.stop_step - 1:,} took {format_ms(usual.step_ms)} each"]
        advice = _PROFILE_ADVICE.format(now.first_step, now.first_step + 12)
        if job.has_only_logged_steps:
            advice = _LOG_ADVICE
        if now.lockstep and usual.lockstep:
            lines.append(_growth(now.lockstep, usual.lockstep))
        if self.phase:
            lines.append(f"most of this time is spent {_PHASE_WORDS[self.phase]}")
            advice = _OUTSIDE_ADVICE if self.phase == "outside" else _DROPPED_ADVICE
        if now.bytes > _MORE_BYTES_FACTOR * usual.bytes:
            lines.append(f"a step's gradients grew from {format_bytes(usual.bytes)} to {format_bytes(now.bytes)}")
        return Words(f"A step now takes {format_ms(now.step_ms)}, up from {format_ms(usual.step_ms)}.", lines, advice)


def find_slowdown(now: Level, usual: Level, evidence: Evidence) -> Fault | None:
    explained_ms = max(now.lost_ms - (usual.lost_ms or 0), 0) if now.lost_ms is not None else 0
    if now.lockstep and usual.lockstep:
        explained_ms = max(_priced_ms(now.lockstep) - _priced_ms(usual.lockstep), 0)
    rise_ms = now.step_ms - usual.step_ms - explained_ms
    if rise_ms < WARNING_SHARE * usual.step_ms or rise_ms < WARNING_SHARE * explained_ms:
        return None
    phase = PHASES[int(np.argmax(now.phase_ms - usual.phase_ms))] if now.lost_ms is None else "outside"
    fault = Fault(
        id=FindingId.SLOWDOWN,
        severity="warning",
        facts=Slowdown(now, usual, None if evidence.times_whole_steps else phase),
        measured=Measured(now.step_ms, usual.step_ms + explained_ms, gravest="warning"),
    )
    of_input = because_of_input(fault, usual.input_ms, now.input_ms, rise_ms)
    return of_input or next(_by_the_samples(fault, now, usual, rise_ms / now.step_ms, evidence), fault)


def _priced_ms(lockstep: Lockstep) -> float:
    """Ranks that take turns outside their compute have no finding."""
    return lockstep.faults_ms - (0 if lockstep.uneven.compute_share > 1 / 2 else lockstep.uneven.ms)


def _growth(now: Lockstep, usual: Lockstep) -> str:
    """Where the light record shows the added time."""
    if now.work_ms.shape != usual.work_ms.shape:
        return "the two stretches have different ranks"
    now_ms, usual_ms = (np.append(np.median(one.work_ms, axis=0), one.least_wait_ms) for one in (now, usual))
    places = {FORWARD: "the forward pass takes", BACKWARD: "the backward pass takes", OPTIMIZER: "the optimizer takes"}
    places[len(WORK)] = "even the rank that comes last waits for"
    place = max(places, key=lambda place: now_ms[place] - usual_ms[place])
    return f"{places[place]} {format_ms(now_ms[place])}, up from {format_ms(usual_ms[place])}"


def _by_the_samples(fault: Fault, now: Level, usual: Level, share: float, evidence: Evidence) -> Iterator[Fault]:
    """The fault with each thing that changed on the hosts at the same time."""

    def because(cause: str, words: str, lines: list[str], advice: str) -> Fault:
        return replace(fault, cause=cause, explanation=Explanation(words, lines, advice))

    if now.lost_ms is None:  # else the link and single ranks have been judged, and priced, from the steps themselves
        if (paths := find_slow_paths(now.load)) and not find_slow_paths(usual.load):
            link = judge_paths(paths)
            slow = because("link", f"{link.words.removesuffix('.')}.", link.evidence, link.advice)
            yield replace(slow, link_state=link.state, hosts=link.hosts)
        if (loss := judge_loss(now.load)) and not judge_loss(usual.load):
            lossy = because("link", "The link has begun to lose packets.", loss.evidence, loss.advice)
            yield replace(lossy, link_state="lossy", hosts=list(loss.hosts))
        before, after = _path_gbit_s(usual.load), _path_gbit_s(now.load)
        if before and after and after * _PATH_FELL_FACTOR <= before and _fills_its_path(now.load, share):
            line = f"TCP measures the path at {format_gbit_s(after)}, down from {format_gbit_s(before)}"
            advice = "Look for a new limit on the way: other traffic, a shaper, a cloud instance's quota, a bad port."
            yield replace(because("link", "The link has become slower.", [line], advice), link_state="full")
        known = {(reason.cause, *reason.ranks) for reason in reasons(usual.load, share)}
        for reason in reasons(now.load, share):
            if (reason.cause, *reason.ranks) not in known:
                words = f"{evidence.job.with_hosts(reason.ranks[:1], begins_sentence=True)} {reason.words}."
                yield replace(because(reason.cause, words, [reason.evidence], reason.advice), ranks=reason.ranks[:1])
    if usual.load and _disk_share(now.load) - _disk_share(usual.load) >= _DISK_SHARE * share:
        line = f"they do so for {_disk_share(now.load):.0%} of the time, up from {_disk_share(usual.load):.0%}"
        advice = "Check the load of the file server or the disks, and whether the data still fits the page cache."
        yield because("disk", "The ranks wait for a disk or a file server.", [line], advice)
    if (throttled := _throttled(now.load)) and not _throttled(usual.load):
        advice = "Check the cooling and the power limit: `nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER`."
        yield because("gpu", "GPUs have begun to throttle.", throttled[:2], advice)


def _path_gbit_s(load: Sequence[HostLoad]) -> float | None:
    return min((link.path_gbit_s for _, link in links_in_use(load) if link.path_gbit_s), default=None)


def _fills_its_path(load: Sequence[HostLoad], share: float) -> bool:
    """Whether the bytes can account for the added time, at the path's rate."""
    least_share = FULL_SHARE_OF_LIMIT * share
    return any(
        link.path_gbit_s and link.sent_gbit_s / link.path_gbit_s >= least_share for _, link in links_in_use(load)
    )


def _disk_share(load: Sequence[HostLoad]) -> float:
    return float(np.mean([rank.disk_share for host in load for rank in host.ranks] or [0]))


def _throttled(load: Sequence[HostLoad]) -> list[str]:
    return [
        f"GPU {gpu.index} on {host.host} is throttled by {throttle_of(gpu)}, and runs at {gpu.clock_mhz:,.0f} MHz"
        for host in load
        for gpu in host.gpus
        if throttle_of(gpu)
    ]
