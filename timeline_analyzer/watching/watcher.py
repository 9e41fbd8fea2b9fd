"""Looks at a running job again and again, and gives its present state and what is new."""

from __future__ import annotations

import contextlib
import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from ..analysis import study
from ..core.context import JobContext
from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..diagnosis.diagnose import Diagnosis
from ..diagnosis.history.onsets import since_its_onset
from ..diagnosis.level import Level
from ..diagnosis.phase_figures import named_ms
from ..diagnosis.wording import word
from ..host_state.load import HostLoad
from ..readers.following import Window
from ..readers.standstill import read_standstill
from ..recording.levels import Change, LevelTracker
from ..recording.steps import PHASES, Steps
from ..replay.lockstep import Lockstep
from .alarms import Alarms, FindingGroup, News
from .recent_steps import Around, judge, may_be_rising
from .sources import FileSource, Source

# These speak of the few steps that are held, and not of the job.
_OF_THE_WINDOW = (
    *(FindingId.TOO_FEW_STEPS, FindingId.TIMELINE_DROPPED, FindingId.DAMAGED_TIMELINE),
    *(FindingId.THROUGHPUT_UNKNOWN, FindingId.BETWEEN_STEPS, FindingId.COMPUTE_BOUND),
)
_OF_THE_LIGHT_RECORD = (FindingId.SLOW_HOST, FindingId.NEGOTIATION_DELAY, FindingId.UNEVEN_WORK, FindingId.SLOW_STEPS)
_SHOWN_STEPS = 60
# A new level is judged once the samples cover this much of it. Without them, a busy host looks like another fault.
_SAMPLED_S, _WAIT_FOR_SAMPLES_S = 3.0, 6.0
# A PyTorch job's traces are read once their number has stayed the same for this long.
_TRACES_SETTLE_S = 3
_MAY_HAVE_ENDED = "or the job has ended: it runs on another host, and the file alone does not show that"


@dataclass(frozen=True)
class NewLevel:
    change: Change
    time: str | None
    is_numbered: bool = True  # False once steps were lost before they were counted


@dataclass(frozen=True)
class State:
    step: int | None = None  # the latest
    is_numbered: bool = True
    step_ms: float | None = None  # the mean of the present level's latest steps
    breakdown_ms: dict[str, float] | None = None
    phase_ms: dict[str, float] | None = None  # of a PyTorch job: each phase's mean over the ranks, and their waiting
    latest_ms: list[float] = field(default_factory=list)
    silent_s: float | None = None
    host_load: list[HostLoad] = field(default_factory=list)
    groups: list[FindingGroup] = field(default_factory=list)
    news: list[NewLevel | News] = field(default_factory=list)


class Watcher:
    def __init__(self, source: Source, hints: JobContext, reads_traces: bool = True) -> None:
        """`hints` has what the user's flags say."""
        self._reads_traces = reads_traces
        self._source, self._hints, self._alarms = source, hints, Alarms()
        self._profile: list[Finding] = []
        self._trace_count, self._traces_came = 0, math.inf
        self._grew = -math.inf  # when the recording was last seen to grow
        self._begin_anew()

    def _begin_anew(self) -> None:
        self._window: Window | None = None
        self._levels, self._first_step, self._level_came = LevelTracker(), 0, time.monotonic()
        self._usual: Level | None = None
        self._present: Level | None = None
        self._longest_step = Steps.none()
        self._first_unknown: int | None = None

    def look(self) -> State:
        source = self._source
        context = replace(
            source.context,
            link_gbit_s=self._hints.link_gbit_s,
            link_is_ethernet=self._hints.link_is_ethernet,
            ranks=self._hints.ranks or source.context.ranks,
        )
        facts = source.facts()
        around = Around(
            context, facts, source.samples(), self._usual, self._longest_step, read_standstill(source.inputs)
        )
        news: list[NewLevel | News] = []
        earlier = self._window
        for window in source.windows(replace(context, settings=facts.settings | context.settings)):
            news += self._take(window, around)
        if earlier and earlier is not self._window:
            self._grew = time.monotonic()
        if context.silent_s:  # the wrapper's heartbeat can be older than the latest records
            context = replace(context, silent_s=min(context.silent_s, time.monotonic() - self._grew))
        around = replace(around, context=context, usual=self._usual, longest_step=self._longest_step)
        diagnosis = judge(self._window, self._first_step, math.inf, around)
        has_steps = diagnosis.level is not None and not self._waits_for_samples(diagnosis)
        if has_steps:
            self._present = diagnosis.level
        findings = [f for f in self._findings(diagnosis) if has_steps or not _needs_steps(f)]
        if context.is_running:
            is_rising = may_be_rising(self._window, self._first_step)
            alarms = self._alarms.update(self._with_the_profile(findings), time.monotonic(), has_steps, is_rising)
            news += [replace(alarm, group=self._without_unknown_steps(alarm.group)) for alarm in alarms]
        return replace(self._state(diagnosis), silent_s=context.silent_s, news=news)

    def _take(self, window: Window, around: Around) -> list[NewLevel]:
        if window.is_first:
            self._begin_anew()
        self._window = window
        if self._first_unknown is None and window.recording:
            self._first_unknown = window.recording.first_unknown_step
        steps = Steps.join([self._longest_step, window.new_steps])
        steps = steps[steps.measured | steps.interrupted]
        self._longest_step = steps[np.argsort(steps.length_us)[-1:]]
        levels = []
        for change in self._levels.add(window.new_steps) if len(window.new_steps) else []:
            ended = judge(window, self._first_step, change.step, replace(around, usual=self._usual))
            known = filter(None, (self._usual, ended.level or self._present))
            self._usual = min(known, key=lambda level: level.step_ms, default=None)
            self._first_step, self._level_came, self._present = change.step, time.monotonic(), None
            levels.append(NewLevel(change, window.history.time_of(change.step), self._is_numbered(change.step)))
            self._alarms.change_level(change, levels[-1].time, ended.findings if ended.level else None)
        return levels

    def _is_numbered(self, step: int) -> bool:
        return self._first_unknown is None or step < self._first_unknown

    def _without_unknown_steps(self, group: FindingGroup) -> FindingGroup:
        return [found if self._is_numbered(found.from_step or 0) else replace(found, from_step=None) for found in group]

    def _waits_for_samples(self, diagnosis: Diagnosis) -> bool:
        sampled_s = min((host.sampled_s for host in diagnosis.evidence.load), default=0)
        is_early = time.monotonic() - self._level_came < _WAIT_FOR_SAMPLES_S
        return bool(diagnosis.evidence.samples) and sampled_s < _SAMPLED_S and is_early

    def _findings(self, diagnosis: Diagnosis) -> list[Finding]:
        is_blind = isinstance(self._source, FileSource) and not self._source.is_open_here
        step_ms = diagnosis.level.step_ms if diagnosis.level else None
        evidence, findings = diagnosis.evidence, []
        for fault in diagnosis.faults:
            finding = word(since_its_onset(fault, evidence.replay, evidence.history), evidence.job)
            if is_blind and finding.id in (FindingId.NO_PROGRESS, FindingId.STALLED_RANK):
                finding = replace(finding, evidence=[*finding.evidence, _MAY_HAVE_ENDED])
            needs_a_profile = finding.id == FindingId.UNEXPLAINED_WAIT and not evidence.replay
            if finding.id not in _OF_THE_WINDOW and not needs_a_profile:
                own_step_ms = (finding.step_ms or step_ms) if finding.cost_ms_per_step else None
                findings.append(replace(finding, step_ms=own_step_ms))
        return findings

    def _with_the_profile(self, findings: list[Finding]) -> list[Finding]:
        """What a PyTorch job's latest traces show stands, unless the light record follows that fault itself."""
        phases = self._window.phases if self._window else None
        is_followed = phases is not None and not phases.has_sends
        has_slowed = any(finding.id == FindingId.SLOWDOWN for finding in findings)
        profiled = [
            finding
            for finding in self._of_the_profile()
            if not (is_followed and finding.id in _OF_THE_LIGHT_RECORD) and (has_slowed or finding.from_step is None)
        ]
        return findings + profiled

    def _of_the_profile(self) -> list[Finding]:
        count, now = len(self._source.inputs.traces), time.monotonic()
        if count != self._trace_count and self._reads_traces:
            self._trace_count, self._traces_came = count, now
        if now - self._traces_came >= _TRACES_SETTLE_S:
            self._traces_came = math.inf
            with contextlib.suppress(InputError):
                result = study(self._source.path, link_gbit_s=self._hints.link_gbit_s)
                step_ms = result.analysis.steps.mean_ms if result.analysis.steps else None
                self._profile = [
                    replace(finding, step_ms=finding.step_ms or step_ms, caused_by=None)
                    for fault, finding in zip(result.diagnosis.faults, result.diagnosis.findings, strict=True)
                    if fault.price and (fault.cure or finding.step_ms is None)
                ]
        return self._profile

    def _state(self, diagnosis: Diagnosis) -> State:
        steps, level = self._window.history.steps if self._window else Steps.none(), self._present
        has_phases = level and self._window and self._window.recording
        return State(
            step=int(steps.number[-1]) if len(steps) else None,
            is_numbered=self._first_unknown is None,
            step_ms=level.step_ms if level else None,
            breakdown_ms=dict(zip(PHASES, level.phase_ms.tolist(), strict=True)) if level and has_phases else None,
            phase_ms=_phase_ms(level.lockstep) if level and level.lockstep else None,
            latest_ms=(steps.length_us[steps.measured][-_SHOWN_STEPS:] / 1e3).tolist(),
            host_load=list(diagnosis.evidence.load),
            groups=[self._without_unknown_steps(group) for group in self._alarms.groups],
        )


def _phase_ms(lockstep: Lockstep) -> dict[str, float]:
    rows = lockstep.record.rows
    work_ms = 1e3 * rows.work_s.sum(axis=0, dtype=float).mean(axis=0) / rows.count.sum()
    return {**named_ms(work_ms), "waiting": float(lockstep.wait_ms.mean())}


def _needs_steps(finding: Finding) -> bool:
    """Before its first steps, a job may not have logged its transport yet."""
    return finding.cost_ms_per_step is not None or finding.id == FindingId.TRANSPORT_UNKNOWN
