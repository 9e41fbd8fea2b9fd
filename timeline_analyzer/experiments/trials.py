"""Runs one trial at a time, files it at once, and never repeats one that is on disk."""

from __future__ import annotations

import errno
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from ..analysis import Study, study
from ..comparison.racing import BASELINE
from ..core.errors import InputError
from ..core.settings import Settings
from ..jobs.planning.plan import RecordOptions
from ..jobs.planning.stand_ins import launch_folders
from ..jobs.remote.leftovers import end_leftovers
from ..jobs.remote.ownership import scratch_folder, was_made_for
from ..launchers.hosts import Host
from ..launchers.launch import Launch, as_environment
from ..launchers.program import with_arguments
from ..launchers.pytorch.nested import resized
from ..launchers.script import Script
from ..options.script_options import script_options, without_script_options
from ..options.secrets import is_same_but_for_secrets
from ..store import run as run_folder
from ..store.run_parts import parts_in, read_whole_run
from ..store.sweep import DIAGNOSED, TRIAL_FORMAT, SweepFolder
from ..store.sweep_record import Configuration, SweepRecord, Trial
from ..store.sweep_secrets import SweptSecrets
from .configurations.grid import key_of
from .configurations.safety import Guard, is_withdrawn
from .outside_ends import OutsideEnd, outside_end
from .results.measuring import available_measure, failure_of, fell_back, figure_of
from .results.of_a_sweep import study_if_whole
from .team import Alone, Job

# What starts now, the runs done, the most there can be, and the most seconds left.
OnStart = Callable[[str, int, int, float | None], None]


class OutOfBudget(Exception):
    pass


class Interrupted(Exception):
    def __init__(self, exit_code: int) -> None:
        super().__init__()
        self.exit_code = exit_code


@dataclass(frozen=True, kw_only=True)
class Limits:
    timeout_s: float | None = None
    budget_s: float | None = None


@dataclass(frozen=True)
class Listener:
    on_start: OnStart = lambda *_: None
    say: Callable[[str], None] = lambda _: None


def launch_of(launch: Launch, configuration: Configuration) -> Launch:
    if configuration.hosts:
        return resized(launch, [Host(*entry) for entry in configuration.hosts.items()])
    if configuration.unbinds:
        launch = launch.unbound() or launch
    launch = with_arguments(launch, configuration.args)
    return launch.with_settings(configuration.settings) if configuration.settings else launch


def with_command(launch: Launch, configuration: Configuration) -> Configuration:
    def command_of(settings: Settings) -> str:
        return str(launch_of(launch, replace(configuration, settings=settings)).pasteable.without_secrets())

    settings = configuration.settings
    edited_command = command_of(without_script_options(settings)) if script_options(settings) else ""
    return replace(configuration, command=command_of(settings), edited_command=edited_command)


@dataclass
class TrialRunner:
    folder: SweepFolder
    record: SweepRecord
    launch: Launch
    limits: Limits
    listener: Listener
    done: dict[tuple[int, int], tuple[Trial, Path]] = field(default_factory=dict)
    own: Settings | None = None  # all that the user and the site have set, once the baseline has shown it
    secrets: SweptSecrets = field(default_factory=SweptSecrets)
    team: Alone | None = None  # of a tuning with one command on each host

    @property
    def hosts(self) -> Alone:
        return self.team or Alone(self.launch)

    @property
    def guard(self) -> Guard:
        return Guard.of(self.record, self.own)

    def resume(self, is_alone: bool) -> None:
        """Refuses another command's folder, ends any job left from before, and files runs that had finished.

        `is_alone` says that no other sweep can be running in this folder.
        """
        if self.folder.exists():
            stored = self.folder.read()
            if differing := _difference(stored, self.record):
                raise InputError(
                    f"{self.folder.path} was made with {differing}: repeat that command to resume, or use a new --out"
                )
            self.record = replace(stored, repeats=self.record.repeats) if stored.kind == "scale" else stored
        self.update(state="unfinished")
        self.done = {key: done for key, done in self.folder.trials().items() if _still_counts(*done)}
        for index, number, path in self.folder.unjudged_runs():
            for left in [*(parts_in(path) or [path]), *launch_folders(path)]:
                self._end_what_is_left(left, is_alone)
            run = _readable_run(path)
            is_wanted = (index, number) not in self.done and index < len(self.record.configurations)
            lacks_parts = run is not None and 0 < len(parts_in(path)) < (run.host_count or 0)
            if is_wanted and run and run.outcome.succeeded and not lacks_parts and not _lacked_room(run):
                with suppress(InputError):  # it is run again
                    self._file(index, number, path, run.outcome.seconds or 0)
        if self.done:
            self.listener.say(f"resuming: {len(self.done)} finished runs are kept")

    def _end_what_is_left(self, path: Path, is_alone: bool) -> None:
        run = _readable_run(path)
        if not run or run.outcome.status not in ("running", "wrapper-killed"):
            return
        if is_alone and was_made_for(run.id, path):
            if run.outcome.status == "running":
                self.listener.say(
                    f"ending what is left of {path.name}. What it recorded, if anything, stays in "
                    f"{scratch_folder(run.id)} on its hosts"
                )
            if problem := end_leftovers(run.id, self.launch):
                self.listener.say(f"the other hosts could not be cleared of {path.name}: {problem}")
        elif run.outcome.status == "running":
            self.listener.say(
                f"{path.name} was not finished, and its job may still be running. That job is left alone, because "
                "it may belong to another sweep, of which this folder is a copy"
            )

    def update(self, **changes: object) -> None:
        self.record = replace(self.record, **changes)  # type: ignore[arg-type]
        self.folder.write(self.record)

    def index_of(self, configuration: Configuration) -> int:
        """One that is not listed yet is added."""
        listed = list(self.record.configurations)
        keys = list(map(key_of, listed))
        if key_of(configuration) in keys:
            index = keys.index(key_of(configuration))
            listed[index] = replace(listed[index], point=listed[index].point or configuration.point)
        else:
            index, is_taken = len(listed), any(entry.name == configuration.name for entry in listed)
            named = replace(configuration, name=f"{configuration.name} #{index}") if is_taken else configuration
            listed.append(with_command(self.launch, named))
        self.update(configurations=listed)
        return index

    def runs_in_the_budget(self) -> float:
        """How many runs of the usual length it holds in all."""
        seconds = [trial.seconds for trial, _ in self.done.values()]
        return self.limits.budget_s / fmean(seconds) if self.limits.budget_s and any(seconds) else math.inf

    def trial(self, index: int, number: int, *, runs_left: int, retry_failed: bool = False, reserve: int = 0) -> Trial:
        """`reserve` is how many further runs the budget must still allow. It never stops the baseline's first run."""
        known = self.done.get((index, number))
        if known and (known[0].status == "ok" or not retry_failed):
            return known[0]
        seconds = [trial.seconds for trial, _ in self.done.values()]
        usual_s = fmean(seconds) if seconds else None
        is_first = index == BASELINE and not any(trial.status == "ok" for trial, _ in self.done.values())
        budget_left_s = self.limits.budget_s - sum(seconds) if self.limits.budget_s and not is_first else None
        if budget_left_s is not None and budget_left_s <= (usual_s or 0) * (1 + reserve):
            raise OutOfBudget
        configuration = self._as_it_runs(index)
        what = f"{configuration.name} ({self._purpose(number)})"
        left_s = usual_s and min(usual_s * runs_left, budget_left_s or float("inf"))
        self.listener.on_start(what, len(self.done), len(self.done) + runs_left, left_s)

        started = time.monotonic()
        path = self.folder.new_run_folder(index, number)
        # The recorder applies a script's options, so then all runs need it.
        sets_the_script = any(script_options(entry.settings) for entry in self.record.configurations)
        is_counted = self.record.measure in (None, "step-rate") or isinstance(self.launch, Script) or sets_the_script
        record_options = RecordOptions(
            timeline=number == DIAGNOSED or self.record.measure == "step-time",
            step_count=is_counted,
            notes_the_script=number == DIAGNOSED and self.record.kind == "tune",
            survey=number == DIAGNOSED,
        )
        launch = launch_of(self.launch, self.secrets.put_back(configuration))
        timeout_s = min(filter(None, (self.limits.timeout_s, budget_left_s)), default=None)
        ended = self.hosts.run(Job(launch, configuration.settings, path, record_options, timeout_s))
        outcome = ended.record.outcome
        if ended.signal or outcome.status in ("interrupted", "wrapper-killed"):
            raise Interrupted(128 + ended.signal if ended.signal else outcome.exit_code or 1)
        if _lacked_room(ended.record):
            raise _disk_full(path)
        if outcome.status == "timeout" and timeout_s != self.limits.timeout_s:
            raise OutOfBudget  # no fault of the configuration's
        trial = self._file(index, number, path, time.monotonic() - started)
        if trial.status != "ok":
            self.listener.say(f"{what}: {trial.reason} (see {path if self.team else path / run_folder.LOG})")
        return trial

    def why_cannot_be_set(self, configuration: Configuration) -> str | None:
        try:
            launch_of(self.launch, configuration)
        except InputError as error:
            return f"not possible here: {error}"
        return None

    def _as_it_runs(self, index: int) -> Configuration:
        """The stored command follows, since a report recommends that."""
        listed = list(self.record.configurations)
        assert not self.guard.why_withheld(listed[index])
        configuration = self.guard.as_it_runs(listed[index])
        if configuration != listed[index]:
            listed[index] = replace(listed[index], command=with_command(self.launch, configuration).command)
            self.update(configurations=listed)
        return configuration

    def _purpose(self, number: int) -> str:
        if number == DIAGNOSED:
            return "diagnosed"
        if search := self.record.search:
            return "search" if number > search.pairs else f"confirming, pair {number}"
        return f"round {number}"

    def study_of(self, index: int, number: int) -> Study:
        return study(self.done[index, number][1], metric=self.record.metric)

    def _file(self, index: int, number: int, path: Path, seconds: float) -> Trial:
        result = study(path, metric=self.record.metric)
        status, reason = failure_of(result)
        if status != "ok" and any(finding.cause == "disk-full" for finding in result.analysis.findings):
            raise _disk_full(path)
        # A script that starts PyTorch's ranks by itself hands variables on to them, but has no MCA parameters.
        is_reached = result.analysis.recorder and not self.record.configurations[index].settings.mca
        if status == "ok" and result.context.launcher == Script.NAME and not is_reached:
            status, reason = (
                "failed",
                "the command called no launcher that could be wrapped, so no setting can reach it",
            )
        if _is_the_schedulers_doing(path, result):
            raise InputError(
                f"the scheduler, or a signal from outside, ended {path}, so that run does not count. "
                "Repeat the command to resume"
            )
        if status == "ok" and self.record.measure is None:
            measure, unit = available_measure([result], self.record.metric, allow_step_time=self.record.kind != "scale")
            self.update(measure=measure, unit=unit)
        value = None
        if status == "ok":
            value, reason = figure_of(result, self.record.measure, self.record.metric, self.record.unit)
        trial = Trial(
            format=TRIAL_FORMAT,
            configuration=index,
            round=number,
            status="failed" if status == "ok" and value is None else status,
            reason=reason,
            value=value,
            transport=result.analysis.transport.verdict,
            fell_back=fell_back(result, self.record.configurations[index].settings),
            seconds=round(seconds, 3),
        )
        self.folder.write_trial(path, trial)
        self.done[index, number] = trial, path
        return trial


def _readable_run(path: Path) -> run_folder.RunRecord | None:
    try:
        return read_whole_run(path)
    except InputError:
        return None


def _lacked_room(run: run_folder.RunRecord) -> bool:
    return any(os.strerror(number) in note for number in (errno.ENOSPC, errno.EDQUOT) for note in run.notes)


def _disk_full(path: Path) -> InputError:
    return InputError(
        f"a disk was full during {path}, so that run does not count. Make room, and repeat the command to resume"
    )


def _outside_end_of(path: Path) -> OutsideEnd | None:
    result = study_if_whole(path)
    return outside_end(result) if result else None


def _is_the_schedulers_doing(path: Path, result: Study) -> bool:
    """A run that reaches a limit for the second time counts as failed. Else a hang would stop the sweep for ever."""
    end = outside_end(result)
    if end != "limit":
        return end is not None
    first_attempt = path.name.partition("-attempt")[0]
    attempts = [path.with_name(first_attempt), *path.parent.glob(f"{first_attempt}-attempt*")]
    earlier = [other for other in attempts if other.name < path.name]
    return not any(_outside_end_of(other) == "limit" for other in earlier)


def _still_counts(trial: Trial, path: Path) -> bool:
    """A run that a full disk or the scheduler spoilt is made again. So is a diagnosed run that cannot be read."""
    if trial.status == "ok" and trial.round != DIAGNOSED:
        return True
    run = _readable_run(path)
    if run is None:
        return trial.round != DIAGNOSED
    result = study_if_whole(path) if trial.status == "failed" else None
    return not _lacked_room(run) and not (result and _is_the_schedulers_doing(path, result))


def _from_environment(record: SweepRecord) -> dict[str, str]:
    """The settings that the command does not spell out itself."""
    variables = as_environment(record.settings).items()
    return {name: value for name, value in variables if f"{name}={value}" not in record.command}


def _what_is_tried(record: SweepRecord) -> object:
    """Without the rows that have been withdrawn since the record was stored."""
    if record.tuning:
        return None
    if record.search:
        return [
            (grid.fixed, grid.excluded, [[choice for choice in axis if not is_withdrawn(choice)] for axis in grid.axes])
            for grid in record.search.grids or []
        ]
    return [(entry.name, key_of(entry), entry.hosts) for entry in record.configurations if not is_withdrawn(entry)]


def _difference(stored: SweepRecord, wanted: SweepRecord) -> str | None:
    """Only a ladder may get more repeats. Adding runs until a result shows would make a sweep's test meaningless."""
    may_repeat = stored.repeats == wanted.repeats or (stored.kind == "scale" and stored.repeats < wanted.repeats)
    runs, wanted_runs = (record.search and record.search.runs for record in (stored, wanted))
    is_same_command = is_same_but_for_secrets(stored.command, wanted.command)
    checks = {
        f"`hvd-timeline {stored.kind}`": stored.kind == wanted.kind,
        f"a different command ({stored.configurations[0].command})": is_same_command,
        "other communication settings in the environment": _from_environment(stored) == _from_environment(wanted),
        f"--runs {runs}" if runs else "a grid that is run whole, with no --runs or a larger one": runs == wanted_runs,
        "other configurations": _what_is_tried(stored) == _what_is_tried(wanted),
        "another --metric": (stored.metric, stored.lower_is_better) == (wanted.metric, wanted.lower_is_better),
        f"--repeats {stored.repeats}": may_repeat,
    }
    return next((what for what, same in checks.items() if not same), None)
