"""The steps of a tuning. Each is stored when it is done, so the same command resumes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ...analysis import Study
from ...comparison.racing import BASELINE, score
from ...core.errors import InputError
from ...core.finding_ids import FindingId
from ...core.findings import Finding
from ...core.settings import Settings
from ...jobs.remote.recorder import uses_a_torch_launcher
from ...jobs.remote.survey import Checks, is_probed_with_gloo
from ...launchers.launch import Launch
from ...launchers.script import Script
from ...options.script_options import script_options, short_name
from ...store.sweep import DIAGNOSED
from ...store.sweep_record import Configuration, Grid, TriedCure, Tuning
from ..checkup import check_hosts_of, usual_timeout_s
from ..configurations.grid import BASELINE_CONFIGURATION, changes_something, key_of, merged, values_of
from ..configurations.situation import situation_of
from ..results.of_a_sweep import is_lower_better
from ..searching import confirm, runs_before_confirming, runs_to_reserve, search
from ..sweep import diagnose_the_baseline, in_its_folder
from ..trials import OutOfBudget, TrialRunner, launch_of
from .cures import BOUND, Cure, cures_for, incurable, is_compute_bound, is_of_the_hosts, obstacle
from .options import axes_for
from .script_cures import ddp_axes, script_cures, why_batches_differ

# Of doctor's findings, only these add to what a wrapped run shows.
_OF_THE_LINKS = (FindingId.FASTER_INTERFACE, FindingId.SLOW_HOST, FindingId.SLOW_LINK)
# One run's figure must move by this share to count as faster or slower, and by the second one to be sure.
_NOISE, _CLEAR_CHANGE = 0.03, 0.1
_FEWEST_RUNS_TO_SEARCH = 4


def run_tuning(runner: TrialRunner, force: bool) -> None:
    """With `force`, it searches even where the diagnosis says that no option will help."""
    with in_its_folder(runner):
        if not (baseline := diagnose_the_baseline(runner)):
            return
        assert runner.record.search
        is_reconsidered = force and not runner.record.search.grids and not runner.record.search.pick
        if is_reconsidered or (runner.record.search.grids is None and runner.record.search.pick is None):
            _tell(runner, baseline.analysis.findings, baseline)
            _check_the_links(runner, baseline)
            _try_cures(runner, baseline)
            _plan_the_search(runner, force)
        if runner.record.search.grids:
            search(runner, runner.why_cannot_be_set)
        confirm(runner)


def _tuning(runner: TrialRunner) -> Tuning:
    assert runner.record.tuning
    return runner.record.tuning


def _tell(runner: TrialRunner, findings: list[Finding], study: Study) -> None:
    """On one core, the recording itself makes rank 0 late."""
    beyond_options = [f for f in incurable(findings) if is_of_the_hosts(f) or not study.context.rank0_on_one_core]
    curable = [cure.fault for cure in script_cures(study, BASELINE_CONFIGURATION)]
    beyond_options = [finding for finding in beyond_options if finding not in curable]
    for finding in findings:
        if finding in beyond_options:
            runner.listener.say(f"no option can cure this: {finding.summary} {finding.advice}")
        elif finding.severity != "note" and not finding.caused_by:
            runner.listener.say(f"found: {finding.summary}")


def _check_the_links(runner: TrialRunner, baseline: Study) -> None:
    launch, settings = runner.launch, _settings_of_the_probe(runner.launch, baseline)
    # One bucket, like a slow link, makes the job wait for its transfers.
    fault = obstacle(baseline, [])
    may_matter = not is_compute_bound(baseline) and (not fault or fault.id == FindingId.NO_OVERLAP)
    if _tuning(runner).checkup is not None or settings is None or not may_matter:
        return
    runner.listener.say("measuring the links between the hosts")
    try:
        timeout_s = runner.limits.timeout_s or usual_timeout_s(launch)
        checkup = check_hosts_of(runner.hosts, settings, runner.folder.new_links_folder(), timeout_s, Checks())
    except InputError as error:
        runner.listener.say(f"the links were not measured: {error}")
        findings = []
    else:
        findings = [finding for finding in checkup.findings if finding.id in _OF_THE_LINKS]
    runner.update(tuning=replace(_tuning(runner), checkup=findings))
    known = {finding.id for finding in baseline.analysis.findings}
    _tell(runner, [finding for finding in findings if finding.id not in known], baseline)


def _settings_of_the_probe(launch: Launch, baseline: Study) -> Settings | None:
    """None if the links that the job uses cannot be measured. Under torchrun, Gloo stands in for NCCL's sockets."""
    transport = baseline.analysis.transport
    if not is_probed_with_gloo(launch):
        can_measure = not isinstance(launch, Script) and not uses_a_torch_launcher(launch)
        return Settings() if can_measure and not launch.runs_only_here() else None
    if transport.verdict != "tcp":
        return None
    if transport.carrier == "gloo":
        return Settings()
    names = {entry.name for entry in transport.traffic if entry.in_use}
    return Settings(env={"GLOO_SOCKET_IFNAME": names.pop()}) if len(names) == 1 else None


def _try_cures(runner: TrialRunner, study: Study) -> None:
    """A cure can bring the next fault to light, so the run of each one that is kept offers the next."""
    plan, checkup = runner.record.search, _tuning(runner).checkup or []
    assert plan
    cured, tried, seen = BASELINE, list[TriedCure](), {key_of(Configuration(name=""))}
    offered = list(cures_for(study, checkup, runner.launch, BASELINE_CONFIGURATION))
    # A resumed tuning judges its stored runs again.
    withheld = runner.guard.withheld(runner.record.configurations)
    runner.update(skipped=withheld, tuning=replace(_tuning(runner), cures=[], cured=BASELINE))
    with suppress(OutOfBudget):
        while offered and len(tried) + 1 < runs_before_confirming(plan):
            cure, before = offered.pop(0), runner.record.configurations[cured]
            name = cure.change.name if cured == BASELINE else f"{before.name} {cure.change.name}"
            configuration = merged([before, cure.change], name)
            # A loader may need still more workers.
            kept = {item for item in values_of(before).items() if short_name(item[0]) != "num_workers"}
            undoes_a_cure = not kept <= values_of(configuration).items()
            if key_of(cure.change) in seen or key_of(configuration) == key_of(before) or undoes_a_cure:
                continue
            seen.add(key_of(cure.change))
            hazard = cure.hazard and f"not tried, because it would change the batches: {cure.hazard}"
            if reason := hazard or runner.guard.why_withheld(cure.change) or runner.why_cannot_be_set(cure.change):
                runner.listener.say(f"{cure.change.name} is {reason}")
                runner.update(skipped=runner.record.skipped | {cure.change.name: reason})
                continue
            index = runner.index_of(configuration)
            runner.trial(
                index, DIAGNOSED, runs_left=plan.runs - len(runner.done), reserve=runs_to_reserve(runner, plan)
            )
            after = runner.study_of(index, DIAGNOSED)
            tried.append(_judged(runner, cure, (cured, study), (index, after)))
            if tried[-1].is_kept:
                cured, study, offered = index, after, list(cures_for(after, checkup, runner.launch, configuration))
            elif tried[-1].change is not None:
                offered = [*_second_halves(cure, after, runner), *offered]
            runner.update(tuning=replace(_tuning(runner), cures=tried, cured=cured))


def _second_halves(cure: Cure, after: Study, runner: TrialRunner) -> list[Cure]:
    """A fallback can have several causes, of which the log shows one at a time."""
    return [
        Cure(cure.fault, merged([cure.change, more.change], f"{cure.change.name} {more.change.name}"))
        for more in cures_for(after, [], runner.launch, cure.change)
        if more.fault.id == cure.fault.id == FindingId.TCP_FALLBACK
    ]


def _judged(runner: TrialRunner, cure: Cure, before: tuple[int, Study], after: tuple[int, Study]) -> TriedCure:
    """A move to RDMA is kept whatever its speed, so that the confirmation measures it."""
    old, new = (runner.done[index, DIAGNOSED][0] for index, _ in (before, after))
    tried = TriedCure(
        fault=cure.fault,
        name=cure.change.name,
        configuration=after[0],
        is_kept=False,
        is_gone=False,
        change=None,
        reason=new.reason,
    )
    if old.value is None or new.value is None:
        return tried
    if difference := why_batches_differ(cure.change, before[1].script, after[1].script):
        return replace(tried, reason=difference)
    lower_is_better = is_lower_better(runner.record)
    gain = score(new.value, lower_is_better) - score(old.value, lower_is_better)
    had, has = (
        any((found.id, found.settings) == (cure.fault.id, cure.fault.settings) for found in study.analysis.findings)
        for _, study in (before, after)
    )
    if cure.fault.id == FindingId.TCP_FALLBACK:
        is_gone = is_kept = new.transport == "rdma"
    elif script_options(cure.change.settings):  # an edit to the script must be worth it
        is_gone, is_kept = not has and had, gain > _NOISE
    elif cure.change.unbinds:
        is_gone, is_kept = True, gain > _NOISE
    else:
        is_gone = not has and (had or gain > _NOISE)
        is_kept = gain > _NOISE or (is_gone and gain > -_NOISE)
    return replace(tried, is_kept=is_kept, is_gone=is_gone, change=new.value / old.value - 1)


def _cures_in_doubt(runner: TrialRunner, axes: list[list[Configuration]]) -> list[list[Configuration]]:
    """One run can hide a small gain, so a cure that was dropped without a clear loss becomes an axis of the search."""
    record, tuning = runner.record, _tuning(runner)
    taken = values_of(merged([record.configurations[tuning.cured], *(choice for axis in axes for choice in axis)]))
    added = []
    for cure in tuning.cures:
        if (
            cure.is_kept
            or cure.change is None
            or abs(cure.change) > _CLEAR_CHANGE
            or cure.fault.id == FindingId.TCP_FALLBACK
            or "loader" in script_options(record.configurations[cure.configuration].settings)
        ):
            continue
        tried = record.configurations[cure.configuration]
        mca, env = (
            {n: v for n, v in part.items() if n not in taken} for part in (tried.settings.mca, tried.settings.env)
        )
        choice = Configuration(name=cure.name, settings=Settings(mca, env), unbinds=cure.fault.id == BOUND.id)
        if changes_something(choice):
            added.append([Configuration(name=""), choice])
    return added


def _plan_the_search(runner: TrialRunner, force: bool) -> None:
    plan, tuning = runner.record.search, _tuning(runner)
    assert plan
    study, cured = runner.study_of(tuning.cured, DIAGNOSED), runner.record.configurations[tuning.cured]
    axes = axes_for(situation_of(study, launch_of(runner.launch, cured)), runner.launch.has_mca, runner.guard)
    axes += ddp_axes(study, cured)
    axes += _cures_in_doubt(runner, axes)
    why_not = None
    if not force and (fault := obstacle(study, tuning.checkup or [])):
        why_not = f"no option can cure the {fault.id} fault. Fix it first, or add --force"
    elif not force and is_compute_bound(study):
        why_not = "communication does not lengthen the step by much"
    elif not axes:
        why_not = "none is known to act on what carries this job's gradients"
    elif runs_before_confirming(plan) - len(runner.done) < _FEWEST_RUNS_TO_SEARCH:
        why_not = f"--runs {plan.runs} leaves too few runs"
    fixed = merged([cured], "" if tuning.cured == BASELINE else cured.name)
    plan = (
        replace(plan, pick=tuning.cured) if why_not else replace(plan, grids=[Grid(axes=axes, fixed=fixed)], pick=None)
    )
    runner.update(search=plan, tuning=replace(tuning, why_no_search=why_not))
