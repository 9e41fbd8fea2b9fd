"""Evidence to findings. Each stretch of a run goes one way: its hosts' load, detect, merge, price.

Then the stretches are joined, which dates each fault, and last each fault is worded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.context import JobContext
from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..core.snapshot import Raised, Snapshot
from ..core.transport import Transport
from ..host_state.facts import HostFacts
from ..host_state.samples import Samples
from ..host_state.slow_paths import SlowPaths, find_slow_paths
from ..logs.facts import LogFacts
from ..recording.history import StepHistory, Stretch
from ..recording.phases import PhaseRecord
from ..recording.recording import Recording
from ..recording.step_times import StepTimes
from .accounting import Account, settle_account
from .detectors import RUN_DETECTORS, STRETCH_DETECTORS, Detector
from .evidence import Evidence
from .faults import Fault
from .gathering import during, gather, with_lockstep, with_table
from .history.between_steps import work_between_steps
from .history.growth import find_growth
from .history.logged_input import lasting_wait
from .history.named_pauses import NamedPauses, find_named_pauses, named_pause_faults, without_named_pauses
from .history.onsets import StretchResult, with_onsets
from .history.pauses import pause_fault, time_the_run
from .history.slowdown import find_slowdown
from .history.whole_run import with_whole_run, without_pauses
from .history.window import with_all_steps
from .level import Level, level_of
from .load.starvation import with_starvation
from .merge import merge_faults
from .ordering import by_importance, finding_groups, in_order
from .phase_accounting import account_for_the_waits
from .pricing import FEW_STEPS, WARNING_SHARE, as_a_suspicion, price_all, priced
from .slow_host import with_slow_hosts
from .wording import word


@dataclass(frozen=True)
class Diagnosis:
    evidence: Evidence
    findings: list[Finding]
    account: Account | None
    level: Level | None = None  # of all steps together
    stretches: Sequence[Judgement] = ()  # where there are several
    pauses: Sequence[NamedPauses] = ()
    faults: Sequence[Fault] = ()  # the findings, before they were worded

    @property
    def slow_paths(self) -> list[SlowPaths]:
        """The slowest stretch's come first. Over the whole run, a link that was slow only for a while may not show."""
        levels = sorted(filter(None, (one.level for one in self.stretches)), key=lambda level: -level.step_ms)
        recording = self.evidence.recording
        steps = StepHistory(recording.steps, recording.epoch_us) if recording else None
        of_the_steps = during(self.evidence, steps, steps.whole()).slow_paths if steps else None
        found = [*(find_slow_paths(level.load) for level in levels), self.evidence.slow_paths, of_the_steps]
        return list(filter(None, found))


@dataclass(frozen=True)
class Judgement:
    faults: list[Fault]  # priced, and in order
    account: Account | None
    level: Level | None
    steps: int


def diagnose(
    recording: Recording | None,
    facts: LogFacts,
    context: JobContext,
    hosts: Sequence[HostFacts] = (),
    step_times: StepTimes | None = None,
    *,
    history: StepHistory | None = None,
    phases: PhaseRecord | None = None,
    samples: Samples | None = None,
    as_one_stretch: bool = False,
    usual: Level | None = None,
    snapshot: Snapshot | None = None,
    raised: Sequence[Raised] = (),
) -> Diagnosis:
    """`history` may have more steps than the recording. `usual` is a faster level, from before all of them."""
    evidence = Evidence(facts, context, Transport(), hosts, step_times, recording, samples=samples or Samples())
    recorded = StepHistory(recording.steps, recording.epoch_us) if recording else None
    if history is None and not evidence.is_window:
        history = recorded
    evidence = gather(replace(evidence, history=history, phases=phases, snapshot=snapshot, raised=raised))
    lasting = _detect(RUN_DETECTORS, evidence)
    if between_steps := work_between_steps(evidence):
        lasting.append(between_steps)

    named_pauses = find_named_pauses(phases)
    if history and named_pauses:
        history = without_named_pauses(history, named_pauses)
    detailed = recorded if evidence.is_window else history
    stretch = detailed.whole() if detailed else None
    evidence = during(evidence, detailed, stretch)
    stretches = _stretches_of(history, as_one_stretch)
    timed = time_the_run(replace(evidence, history=history), stretches, follows_a_level=usual is not None)
    pauses = pause_fault(timed, evidence) if timed else None
    if timed and pauses:
        stretches = without_pauses(stretches, timed, evidence)
        if not recording and len(stretches) == 1:
            stretch = stretches[0]

    whole = _judge(evidence, lasting, stretch, None if evidence.is_window else usual)
    faults, judgements, level = whole.faults, list[Judgement](), whole.level
    if history and evidence.is_window and (all_steps := history.whole()):
        # A window's faults are of its own few steps. The step times of the whole job add only their changes.
        times_only = during(replace(with_table(evidence, None), recording=None), history, all_steps)
        if len(stretches) > 1:
            added, judgements = _by_stretch(times_only, [], [], history, stretches)
        else:
            judged = _judge(times_only, [], stretches[0], usual)
            added, level = judged.faults, judged.level
        faults, evidence = (
            with_all_steps(faults, added, evidence, named_pauses),
            replace(evidence, load=times_only.load),
        )
    elif history and len(stretches) > 1:
        faults, judgements = _by_stretch(evidence, lasting, whole.faults, history, stretches)
    elif recording and recording.dropped_bytes and evidence.replay and level:
        faults = _of_the_kept_steps(faults, evidence.replay.table.mean_ms, level.step_ms)
    if history and history.is_logged:
        faults, judgements = _with_what_the_log_adds(faults, judgements, history, [] if as_one_stretch else stretches)
        evidence = evidence if evidence.load else during(evidence, None, None)
    if between_steps and not as_one_stretch:  # a part of a run does not show the share of rare work
        faults = _with_long_work_as_a_pause(faults, evidence)
    of_the_run = [*filter(None, [pauses]), *(named_pause_faults(named_pauses, phases) if phases else [])]
    faults = with_slow_hosts(with_whole_run(faults, of_the_run, timed, evidence, whole.account), evidence)

    job = evidence.job
    return Diagnosis(
        evidence, [word(fault, job) for fault in faults], whole.account, level, judgements, named_pauses, faults
    )


def _judge(evidence: Evidence, lasting: list[Fault], stretch: Stretch | None, usual: Level | None) -> Judgement:
    """The faults of one stretch, together with those of the whole run. `evidence` has the hosts' load during it."""
    evidence = with_lockstep(evidence, stretch, usual)
    replay, lockstep, account, level = evidence.replay, evidence.lockstep, None, None
    faults = _joined(_detect(STRETCH_DETECTORS, evidence), lasting)
    if replay:
        account, of_the_rest = settle_account(evidence, replay, faults)
        faults += [of_the_rest] if of_the_rest else []
    if stretch:
        level = level_of(stretch, account.lost.ms if account else None, evidence.load, lockstep)
        level = replace(level, input_ms=evidence.history.input_ms(stretch.steps) if evidence.history else None)
        if usual and (slowdown := find_slowdown(level, usual, evidence)):
            faults = [fault for fault in faults if fault.id is not FindingId.COMPUTE_BOUND] + [slowdown]
        elif lockstep and (of_the_rest := account_for_the_waits(evidence, lockstep, faults)):
            faults.append(of_the_rest)
        before, faults = faults, with_starvation(faults, evidence, level, usual)
        if account and FindingId.UNEXPLAINED_WAIT in _ids(before) - _ids(faults):  # the samples have explained it
            account = replace(account, unexplained_ms=0)

    if lockstep and lockstep.steps < FEW_STEPS:
        faults = [as_a_suspicion(fault) for fault in faults if fault.id is not FindingId.COMPUTE_BOUND]
    faults = merge_faults(faults, evidence)
    if replay and account:
        faults = price_all(faults, replay, account.lost.ms)
    elif level:  # the run's own figures do not have this stretch's step time
        faults = [priced(fault, None).of_steps_that_take(level.step_ms) for fault in faults]
    return Judgement(in_order(faults), account, level, len(stretch.steps) if stretch else 0)


def _with_what_the_log_adds(
    faults: list[Fault], judgements: list[Judgement], history: StepHistory, stretches: list[Stretch]
) -> tuple[list[Fault], list[Judgement]]:
    """A steady growth takes the place of the levels into which it was cut."""
    growth = find_growth(history, stretches)
    if growth:
        faults, judgements = [fault for fault in faults if fault.id is not FindingId.SLOWDOWN], []
    added = [priced(fault, None) for fault in (growth, lasting_wait(history)) if fault]
    return by_importance(finding_groups([*faults, *added])) if added else faults, judgements


def _of_the_kept_steps(faults: list[Fault], kept_ms: float, usual_ms: float) -> list[Fault]:
    """A bounded timeline's costs come from the steps that it kept. Where those are unusual, each cost names them."""
    if abs(kept_ms - usual_ms) < WARNING_SHARE * usual_ms:
        return faults
    return [fault.of_steps_that_take(kept_ms) for fault in faults]


def _with_long_work_as_a_pause(faults: list[Fault], evidence: Evidence) -> list[Fault]:
    work = work_between_steps(evidence, may_be_a_pause=True)
    swapped = [priced(work, None) if work and fault.id is FindingId.BETWEEN_STEPS else fault for fault in faults]
    return by_importance(finding_groups(swapped))


def _stretches_of(history: StepHistory | None, as_one_stretch: bool) -> list[Stretch]:
    if history is None:
        return []
    return list(filter(None, [history.whole()])) if as_one_stretch else history.stretches()


def _detect(detectors: Sequence[Detector], evidence: Evidence) -> list[Fault]:
    faults: list[Fault] = []
    for detect in detectors:
        faults = _joined(faults, list(detect(evidence)))
    return faults


def _ids(faults: list[Fault]) -> set[FindingId]:
    return {fault.id for fault in faults}


def _joined(faults: list[Fault], later: list[Fault]) -> list[Fault]:
    """The log and the hosts' facts can show the same fault. One detector's own faults are always distinct."""
    known = {fault.id for fault in faults if fault.severity != "note"}
    new = [fault for fault in later if fault.id not in known]
    return [fault for fault in faults if fault.id not in _ids(new)] + new


def _by_stretch(
    evidence: Evidence, lasting: list[Fault], whole: list[Fault], history: StepHistory, stretches: list[Stretch]
) -> tuple[list[Fault], list[Judgement]]:
    judgements, results = list[Judgement](), list[StretchResult]()
    table = evidence.replay.table if evidence.replay else None
    for stretch in stretches:
        chosen = stretch.holds(table.steps.number) if table else None
        own_table = table.of_steps(chosen) if table and chosen is not None and chosen.sum() >= FEW_STEPS else None
        own = during(with_table(evidence, own_table), history, stretch)
        earlier = [judgement.level for judgement in judgements if judgement.level]
        judgements.append(_judge(own, lasting, stretch, min(earlier, key=lambda level: level.step_ms, default=None)))
        steps = int(history.counts_of(stretch.steps).sum())
        results.append(StretchResult(stretch, judgements[-1].faults, own.replay, steps))
    return with_onsets(results, whole, _ids(lasting), history), judgements
