"""Turns the user's command into the one that records what the diagnosis needs."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from ...core.settings import Settings
from ...core.version import VERSION
from ...launchers.detect import LAUNCHERS
from ...launchers.hosts import Host
from ...launchers.launch import Command, Launch, as_environment, split_environment
from ...launchers.placement import placement
from ...launchers.python_path import VARIABLE, prepended, with_python_path
from ...launchers.pytorch.nested import inner_launch, starts_agents
from ...launchers.script import Script
from ...options.catalogue import about_communication
from ...options.secrets import Secrets, known_secrets
from ...store.run import FORMAT, TIMELINE, RunRecord
from ..remote.ownership import MARKER, new_run_id, scratch_folder
from ..remote.recorder import (
    FOLDER,
    USUAL_BUDGET_BYTES,
    USUAL_WINDOW,
    RecorderOrder,
    may_be_recorded,
    may_use_python,
    uses_a_torch_launcher,
)
from .debug_settings import debug_settings

_TIMELINE_VARIABLE, _MARK_CYCLES = "HOROVOD_TIMELINE", "HOROVOD_TIMELINE_MARK_CYCLES"
# With this value, the program starts its timeline itself, and fails if the variable is gone.
_DYNAMIC = "DYNAMIC"


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """What a run is to record, beside the job's log."""

    timeline: bool = True  # Horovod's timeline, or a window of PyTorch's profiler
    step_count: bool = False  # PyTorch's step times, also without a timeline
    window: tuple[int, int] | None = USUAL_WINDOW
    profile_bytes: int = USUAL_BUDGET_BYTES  # the most memory that the profiler may add to a rank
    notes_the_script: bool = False  # what `tune` must know of a PyTorch script
    name_late_ranks: bool = False
    survey: bool = True  # the hosts' facts and counters, and their samples
    is_live: bool = False  # the run folder follows the job while it runs
    max_timeline_bytes: int | None = None  # it needs `is_live`
    stacks: bool = True  # so do the ranks' responders
    stop_if_hung_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class ScriptOrder:
    """What the stand-ins of a script's launchers are to do."""

    folder: str
    settings: Settings
    record_options: RecordOptions
    variables: dict[str, tuple[str, str | None]]  # those that the script was given, each with its value before that


@dataclass(frozen=True)
class Rewritten:
    command: Command
    added: Settings
    timeline: str | None = None  # on rank 0's host
    recorder: RecorderOrder | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that the supervisor needs, as plain data."""

    folder: str
    record: RunRecord
    command: Command
    user_command: Command  # without prefixes such as `timeout`
    users_timeline: str | None = None  # on rank 0's host, at a path that the user chose
    our_timeline: str | None = None  # there too, at a path that we chose
    recorder: RecorderOrder | None = None
    scratch: str | None = None  # the private folder that the last two are in
    into_the_run_folder: Rewritten | None = None  # for when that folder cannot be made
    script: ScriptOrder | None = None
    hidden: list[str] = field(default_factory=list)  # the kinds of debug line that we turned on
    secrets: dict[str, str] = field(default_factory=dict)  # names by their values, which stay out of the log
    timeout_s: float | None = None
    attached: bool = True  # the job gets the terminal's input, and its output is shown
    survey: bool = True  # record the hosts' facts afterwards
    has_several_hosts: bool = False  # then a survey also reads their counters beforehand
    is_live: bool = False
    max_timeline_bytes: int | None = None
    stop_if_hung_s: float | None = None

    @property
    def out_folder(self) -> str | None:
        """Where a PyTorch job's ranks write, on each host."""
        return self.recorder.out_folder if self.recorder else None

    @property
    def timeline(self) -> str | None:
        return self.users_timeline or self.our_timeline

    def user_launch(self) -> Launch:
        """Helper launches derive from this, and so carry no marker."""
        kind = LAUNCHERS[self.record.launcher]
        return kind.parse(self.user_command.argv, self.user_command.env, self.record.versions["launcher"])

    def without_scratch(self, why: str) -> Plan:
        assert self.into_the_run_folder
        plan = _with_command(self, self.into_the_run_folder)
        return replace(plan, record=replace(plan.record, notes=[why]), scratch=None)


@dataclass(frozen=True)
class Ended:
    record: RunRecord
    exit_code: int  # the command's own. A script can hide its launcher's, which the record has
    signal: int | None = None  # the first that asked the wrapper to end, even after the job had


def plan_run(launch: Launch, folder: Path, record_options: RecordOptions | None = None) -> tuple[Plan, list[str]]:
    """The plan, and what the user should be told about it."""
    record_options = record_options or RecordOptions()
    plan = _plain_plan(launch, folder, record_options.survey)
    plan = replace(plan, record=replace(plan.record, no_timeline=not record_options.timeline))
    plan = replace(plan, is_live=record_options.is_live, max_timeline_bytes=record_options.max_timeline_bytes)
    plan = replace(plan, stop_if_hung_s=record_options.stop_if_hung_s)
    if isinstance(launch, Script):
        return _for_a_script(plan, launch, record_options)

    own = launch.settings_of_the_program()
    # On rank 0 the shell's value counts even if it is not forwarded, and Horovod needs it equal on all ranks.
    visible = own if launch.container() else Settings(own.mca, launch.shell | own.env)
    added, hidden, remarks = debug_settings(launch, visible)
    added |= Settings(env={MARKER: plan.record.id})
    plan = replace(plan, hidden=[*hidden, "kineto"])
    if uses_a_torch_launcher(launch):
        plan, placing = _with_our_folder(plan, launch, added, record_options, writes_timeline=False)
        return plan, remarks + placing

    if capacity := "0" if record_options.name_late_ranks else visible.env.get("HOROVOD_CACHE_CAPACITY"):
        added |= Settings(env={"HOROVOD_CACHE_CAPACITY": capacity})
    if (
        record_options.timeline and _MARK_CYCLES in own.env
    ):  # horovodrun's flag acts only beside its --timeline-filename
        added |= Settings(env={_MARK_CYCLES: own.env[_MARK_CYCLES]})
    path = visible.env.get(_TIMELINE_VARIABLE)
    if path == _DYNAMIC or (record_options.timeline and path):
        added |= Settings(env={_TIMELINE_VARIABLE: path})
        plan, placing = _with_our_folder(plan, launch, added, record_options, writes_timeline=False)
        plan = replace(plan, users_timeline=None if path == _DYNAMIC else path)
    else:
        launch = launch if record_options.timeline else launch.without_variables([_TIMELINE_VARIABLE])
        plan, placing = _with_our_folder(plan, launch, added, record_options, writes_timeline=record_options.timeline)
    remarks += placing
    if plan.timeline and plan.record.rank0_on_one_core:
        remarks.append(
            "rank 0 is bound to one core, and the thread that writes the timeline needs a whole core, so "
            "recording will slow it. "
            "Remove the binding (mpirun: --bind-to none)"
        )
    return plan, remarks


def _for_a_script(plan: Plan, script: Script, record_options: RecordOptions) -> tuple[Plan, list[str]]:
    """The command gets our variables too, since it may start its ranks by itself.

    It may hand PYTHONPATH on to hosts that we do not know. There, any user could make a folder of that name in /tmp.
    So its recorder lies in the run folder.
    """
    shell = script.shell
    added, hidden, _ = debug_settings(script, Settings(env=shell | script.wanted.env))
    variables, recorder = script.wanted.env | added.env, _recorder_order(plan.folder, record_options)
    if recorder:
        variables |= {VARIABLE: prepended(recorder.folder, variables.get(VARIABLE, shell.get(VARIABLE)))}
    order = ScriptOrder(
        folder=plan.folder,
        settings=script.wanted,
        record_options=record_options,
        variables={name: (value, shell.get(name)) for name, value in variables.items()},
    )
    plan = _with_command(plan, Rewritten(replace(script, env=script.env | variables).command, added, None, recorder))
    return replace(plan, script=order, hidden=[*hidden, "kineto"]), []


def _ranks(launch: Launch, placed: list[Host]) -> int | None:
    if starts_agents(launch):
        inner = inner_launch(launch)
        return inner.ranks if inner else None
    return launch.ranks or sum(host.slots or 0 for host in placed) or None


def _plain_plan(launch: Launch, folder: Path, survey: bool) -> Plan:
    """The command as it is."""
    secrets = known_secrets()
    secrets.learn_settings(launch.shell)
    secrets.learn_words(launch.pasteable.argv)
    placed = placement(launch)
    record = RunRecord(
        format=FORMAT,
        id=new_run_id(folder),
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        command=launch.pasteable.without_secrets().words,
        launched=str(launch.command.without_secrets()),
        launcher=launch.NAME,
        settings=about_communication(launch.settings_of_the_program()),
        environment=as_environment(about_communication(split_environment(dict(os.environ)))),
        versions={"hvd-timeline": VERSION, "python": platform.python_version(), "launcher": launch.version},
        hosts=[host.name for host in placed],
        ranks=_ranks(launch, placed),
        host_count=launch.host_count,
        rank0_on_one_core=launch.binds_rank0_to_one_core(),
    )
    return Plan(
        folder=str(folder.absolute()),
        record=record,
        command=launch.command,
        user_command=replace(launch, prefix=()).command,
        secrets=_with_those_in_files(secrets, launch.command.argv),
        survey=survey,
        has_several_hosts=len(placed or launch.hosts()) > 1 or launch.host_count is not None,
    )


def _with_those_in_files(secrets: Secrets, argv: list[str]) -> dict[str, str]:
    """A script or a file of settings that the command names can hold secrets, which the job may print."""
    with_files = Secrets(secrets.names)
    with_files.learn_files(word.rpartition("=")[2] for word in argv)
    return with_files.names


def _recorder_order(parent: str, record_options: RecordOptions, launch: Launch | None = None) -> RecorderOrder | None:
    """Without a launch, nothing is known of the job's program."""
    counts_steps = (record_options.timeline or record_options.step_count) and (not launch or may_be_recorded(launch))
    answers = record_options.is_live and record_options.survey and record_options.stacks
    answers = answers and (not launch or may_use_python(launch))
    if not (counts_steps or answers) or os.pathsep in parent:  # PYTHONPATH would split such a name
        return None
    window = record_options.window if record_options.timeline else None
    return RecorderOrder(
        folder=os.path.join(parent, FOLDER),
        window=window,
        budget_bytes=record_options.profile_bytes,
        counts_steps=counts_steps,
        answers=answers,
        may_profile=record_options.timeline and record_options.is_live,
        notes_the_script=record_options.notes_the_script,
    )


def _writing_into(
    folder: str, launch: Launch, added: Settings, recorder: RecorderOrder | None, writes_timeline: bool
) -> Rewritten:
    timeline = os.path.join(folder, TIMELINE) if writes_timeline else None
    if timeline:
        added |= Settings(env={_TIMELINE_VARIABLE: timeline})
    with_recorder = with_python_path(launch, recorder.folder) if recorder else None
    if with_recorder:
        launch, added = with_recorder[0], added | with_recorder[1]
    return Rewritten(launch.with_settings(added).command, added, timeline, recorder if with_recorder else None)


def _with_command(plan: Plan, rewritten: Rewritten) -> Plan:
    record = replace(plan.record, launched=str(rewritten.command.without_secrets()), added=rewritten.added)
    return replace(
        plan, record=record, command=rewritten.command, our_timeline=rewritten.timeline, recorder=rewritten.recorder
    )


def _with_our_folder(
    plan: Plan, launch: Launch, added: Settings, record_options: RecordOptions, writes_timeline: bool
) -> tuple[Plan, list[str]]:
    """The recording goes to a private folder on each host's own disk, or else to the run folder."""
    scratch = scratch_folder(plan.record.id)
    # A container that we could not try may lack the shell that puts the recorder on its path.
    recorder = None if launch.uses_containers else _recorder_order(plan.folder, record_options, launch)
    into_the_run_folder = _writing_into(plan.folder, launch, added, recorder, writes_timeline)
    recorder = _recorder_order(scratch, record_options, launch)
    if not writes_timeline and not (recorder and with_python_path(launch, recorder.folder)):
        return _with_command(plan, into_the_run_folder), []

    with_scratch = launch.with_folder(scratch)
    if not launch.on_each_host(["true"]):
        why = "the job's hosts are not known beforehand (under Slurm, use salloc or sbatch)"
    elif not with_scratch:
        why = "no folder of ours can be mounted in the container"
    else:
        plan = _with_command(plan, _writing_into(scratch, with_scratch, added, recorder, writes_timeline))
        remark = "if the config file names a timeline, that one is not written: it goes to the run folder"
        remarks = [remark] if writes_timeline and launch.options("config-file") else []
        return replace(plan, scratch=scratch, into_the_run_folder=into_the_run_folder), remarks
    if not writes_timeline and not (recorder and recorder.counts_steps):
        return _with_command(plan, into_the_run_folder), []
    what, who = ("timeline", "Rank 0") if writes_timeline else ("recording", "Each rank")
    remark = (
        f"the {what} goes straight to the run folder, because {why}. "
        f"{who} must see that folder{', inside its container' if launch.uses_containers else ''}, "
        "and a slow shared disk can slow the job"
    )
    return _with_command(plan, into_the_run_folder), [remark]
