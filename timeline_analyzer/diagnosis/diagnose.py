"""Runs every detector on the evidence: on the whole run, and on each stretch of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.context import JobContext
from ..core.finding_ids import FindingId
from ..core.findings import Finding
from ..core.transport import Transport
from ..hosts.facts import HostFacts
from ..hosts.samples import Samples
from ..logs.facts import LogFacts
from ..recording.history import StepHistory, Stretch
from ..recording.recording import Recording
from ..recording.step_times import StepTimes
from .accounting import Account, settle_account
from .detectors import RUN_DETECTORS, STRETCH_DETECTORS, Detector
from .detectors.speed.between_steps import as_a_pause
from .evidence import Evidence
from .gathering import during, gather, with_table
from .history.onsets import StretchResult, with_onsets
from .history.pauses import pause_finding, time_the_run
from .history.slowdown import find_slowdown
from .history.whole_run import with_whole_run, without_pauses
from .level import Level, level_of
from .load.refine import refined, with_hosts
from .merge import by_importance, finding_groups, merge_findings
from .pricing import FEW_STEPS, WARNING_SHARE


@dataclass(frozen=True)
class Diagnosis:
    evidence: Evidence
    findings: list[Finding]
    account: Account | None
    level: Level | None = None  # of all steps together
    stretches: Sequence[Judgement] = ()  # where there are several


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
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
    samples: Samples | None = None,
    as_one_stretch: bool = False,
    usual: Level | None = None,
) -> Diagnosis:
    """`history` may have more steps than the recording. `usual` is a faster level, from before all of them."""
    if history is None and recording and not recording.profile:
        history = StepHistory(recording.steps, recording.epoch_us)
    evidence = Evidence(facts, context, Transport(), hosts, step_times, recording, history=history)
    evidence = gather(replace(evidence, samples=samples or Samples()))
    lasting = _detect(RUN_DETECTORS, evidence)
    detailed = StepHistory(recording.steps, recording.epoch_us) if recording and recording.profile else history
    stretch = detailed.whole() if detailed else None
    evidence = during(evidence, detailed, stretch)
    stretches = _stretches_of(history, as_one_stretch)
    timed = time_the_run(evidence, stretches, follows_a_level=usual is not None)
    pauses = pause_finding(timed, evidence) if timed else None
    if timed and pauses:
        stretches = without_pauses(stretches, timed, evidence)
        if not recording and len(stretches) == 1:
            stretch = stretches[0]
    whole = _judge(evidence, lasting, stretch, usual if detailed is history else None)
    findings, judgements, level = whole.findings, list[Judgement](), whole.level

    if history and detailed is not history and (all_steps := history.whole()):
        # A profile's findings are of its own few steps. The step times of the whole job add only their changes.
        times_only = replace(evidence, recording=None, replay=None, transfer_faults=())
        if len(stretches) > 1:
            added, judgements = _by_stretch(times_only, [], [], history, stretches)
        else:
            judged = _judge(during(times_only, history, all_steps), [], stretches[0], usual)
            added, level = judged.findings, judged.level
        findings = _with_added(findings, added)
        evidence = replace(evidence, load=during(times_only, history, all_steps).load)
    elif history and len(stretches) > 1:
        findings, judgements = _by_stretch(evidence, lasting, whole.findings, history, stretches)
    elif recording and recording.dropped_bytes and evidence.replay and level:
        findings = _of_the_kept_steps(findings, evidence.replay.table.mean_ms, level.step_ms)
    if not as_one_stretch:  # a part of a run does not show the share of rare work
        findings = by_importance(finding_groups([as_a_pause(finding, evidence) for finding in findings]))
    findings = with_whole_run(findings, pauses, timed, evidence, whole.account)
    host_of_rank = (step_times.hosts if step_times else {}) | evidence.samples.host_of_rank
    return Diagnosis(evidence, [with_hosts(f, host_of_rank) for f in findings], whole.account, level, judgements)


def _of_the_kept_steps(findings: list[Finding], kept_ms: float, usual_ms: float) -> list[Finding]:
    """A bounded timeline's costs come from the steps that it kept. Where those are unusual, each cost names them."""
    if abs(kept_ms - usual_ms) < WARNING_SHARE * usual_ms:
        return findings
    return [replace(finding, step_ms=kept_ms) if finding.cost_ms_per_step else finding for finding in findings]


def _stretches_of(history: StepHistory | None, as_one_stretch: bool) -> list[Stretch]:
    if history is None:
        return []
    return list(filter(None, [history.whole()])) if as_one_stretch else history.stretches()


def _detect(detectors: Sequence[Detector], evidence: Evidence) -> list[Finding]:
    findings: list[Finding] = []
    for detect in detectors:
        findings = _joined(findings, list(detect(evidence)))
    return findings


def _ids(findings: list[Finding]) -> set[str]:
    return {finding.id for finding in findings}


def _joined(findings: list[Finding], later: list[Finding]) -> list[Finding]:
    """The log and the hosts' facts can show the same fault. One detector's own findings are always distinct."""
    known = {finding.id for finding in findings if finding.severity != "note"}
    new = [finding for finding in later if finding.id not in known]
    return [finding for finding in findings if finding.id not in _ids(new)] + new


def _judge(evidence: Evidence, lasting: list[Finding], stretch: Stretch | None, usual: Level | None) -> Judgement:
    """The findings of one stretch, together with those of the whole run."""
    findings = _joined(_detect(STRETCH_DETECTORS, evidence), lasting)
    account = settle_account(evidence.replay, findings) if evidence.replay else None
    findings, level = account.findings if account else findings, None
    if stretch:
        level = level_of(stretch, account.lost.ms if account else None, evidence.load)
        if usual and (slowdown := find_slowdown(level, usual, is_profiled=evidence.context.is_pytorch)):
            findings = [finding for finding in findings if finding.id != FindingId.COMPUTE_BOUND] + [slowdown]
        findings = refined(findings, evidence, level, usual)
        if not account:  # then the run's own figures do not have this stretch's step time
            findings = [replace(f, step_ms=level.step_ms) if f.cost_ms_per_step else f for f in findings]
    if account and FindingId.UNEXPLAINED_WAIT in _ids(account.findings) - _ids(
        findings
    ):  # the samples have explained it
        account = replace(account, unexplained_ms=0)
    return Judgement(merge_findings(findings, evidence), account, level, len(stretch.steps) if stretch else 0)


def _by_stretch(
    evidence: Evidence, lasting: list[Finding], whole: list[Finding], history: StepHistory, stretches: list[Stretch]
) -> tuple[list[Finding], list[Judgement]]:
    judgements, results = list[Judgement](), list[StretchResult]()
    table = evidence.replay.table if evidence.replay else None
    for stretch in stretches:
        chosen = stretch.holds(table.steps.number) if table else None
        own_table = table.of_steps(chosen) if table and chosen is not None and chosen.sum() >= FEW_STEPS else None
        own = during(with_table(evidence, own_table), history, stretch)
        earlier = [judgement.level for judgement in judgements if judgement.level]
        judgements.append(_judge(own, lasting, stretch, min(earlier, key=lambda level: level.step_ms, default=None)))
        results.append(StretchResult(stretch, judgements[-1].findings, own.replay))
    return with_onsets(results, whole, _ids(lasting), history), judgements


def _with_added(findings: list[Finding], added: list[Finding]) -> list[Finding]:
    added = [finding for finding in added if finding.from_step or finding.id not in _ids(findings)]
    if any(finding.severity != "note" and finding.cost_ms_per_step for finding in added):
        findings = [finding for finding in findings if finding.id != FindingId.COMPUTE_BOUND]
    return by_importance(finding_groups(findings) + finding_groups(added))
