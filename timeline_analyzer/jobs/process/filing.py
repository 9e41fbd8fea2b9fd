"""What is done after a job: its strays are ended, and its timeline and its hosts' facts are fetched.

Nothing here may change the job's status. A step that fails becomes a note.
Nothing that was recorded is deleted before its copy is checked.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...hosts.probe_output import ProbeOutput
from ...store.live import remove_live
from ...store.run import TIMELINE, TRACES, RunRecord, write_hosts
from ..planning.plan import Plan
from ..planning.stand_ins import launch_folders
from ..remote.ending import end_local_processes, end_remote_processes
from ..remote.helpers import Remote
from ..remote.scratch import remove_scratch
from ..remote.survey import survey_hosts
from ..shipping.fetch import Unfetched, fetch_timeline
from ..shipping.fetch_traces import fetch_traces
from ..shipping.live_steps import file_live_steps
from .monitor import Monitor
from .relay import Relay

_NO_STEP = (
    "the recorder saw no step of a torch.optim optimizer. It needs PyTorch 2.0, an update that is not compiled, "
    "and a job that keeps PYTHONPATH and starts Python without -I, -E or -S"
)


def file_run(
    plan: Plan,
    record: RunRecord,
    remote: Remote,
    relays: list[Relay],
    survey: ProbeOutput,
    monitor: Monitor,
    started: float,
) -> RunRecord:
    outcome, notes, versions = record.outcome, list(record.notes), record.versions

    @contextlib.contextmanager
    def step(failure: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            notes.append(f"{failure}: {error if isinstance(error, InputError) else repr(error)}")

    # What a job that ended by itself leaves running, it means to.
    if outcome.status != "exited" or (outcome.exit_code or 0) > 128:
        with step("leftover processes could not be ended"):
            end_local_processes(record.id)
            if problem := end_remote_processes(record.id, remote):
                notes.append(f"the other hosts could not be checked for leftover processes: {problem}")
    for relay in relays:
        relay.job_ended.set()
    if plan.timeline or plan.recorder:
        with step(f"the recording could not be fetched from {plan.scratch or plan.timeline or plan.folder}"):
            notes += _fetch(plan, remote, monitor, started, outcome.succeeded)
    notes += monitor.notes()
    remove_live(Path(plan.folder))
    for relay in relays:
        relay.join()
    # A script's launchers have surveyed their own hosts, and this one may be a login node.
    if plan.survey and not launch_folders(Path(plan.folder)) and outcome.status in ("exited", "timeout"):
        with step("the hosts' facts could not be recorded"):
            if remark := survey_hosts(remote, survey):
                notes.append(remark)
            versions = versions | _record_hosts(Path(plan.folder), survey)
    return replace(record, notes=notes, versions=versions)


def _fetch(plan: Plan, remote: Remote, monitor: Monitor, started: float, has_succeeded: bool) -> list[str]:
    """Under mpirun or srun, only the files show whether the job was Horovod's or PyTorch's."""
    timeline, traces = Path(plan.folder, TIMELINE), Path(plan.folder, TRACES)
    of_timeline, of_traces = _fetch_the_timeline(plan, remote, monitor, started), None
    if plan.recorder:
        is_here = not plan.scratch or remote.launch.runs_only_here()
        of_traces = fetch_traces(remote, plan.recorder.folder, traces, is_here)
        with contextlib.suppress(OSError, EOFError):  # then they stay in live/, where they are read too
            file_live_steps(Path(plan.folder))
    is_fetched = not of_traces and not (of_timeline and of_timeline.may_be_left)
    notes = _why_not_fetched(of_timeline, of_traces, has_traces=traces.exists())
    if plan.recorder and not plan.scratch and not of_traces:
        shutil.rmtree(plan.recorder.folder, ignore_errors=True)
    if plan.scratch and (left := remove_scratch(plan.scratch, remote, with_recording=is_fetched)) and is_fetched:
        notes.append(f"{plan.scratch} could not be removed from the hosts: {left}")
    if has_succeeded and not notes and not traces.exists() and not timeline.exists() and not plan.script:
        notes.append(_NO_STEP)
    return notes


def _why_not_fetched(of_timeline: Unfetched | None, of_traces: str | None, has_traces: bool) -> list[str]:
    """One reason is enough. That there is no timeline is none for a PyTorch job."""
    if of_traces and (has_traces or not of_timeline or not of_timeline.may_be_left):
        return [of_traces]
    if of_timeline and (of_timeline.may_be_left or not has_traces):
        return [of_timeline.reason]
    return []


def _fetch_the_timeline(plan: Plan, remote: Remote, monitor: Monitor, started: float) -> Unfetched | None:
    if monitor.collector and not monitor.collector.archive.is_empty:
        problem = monitor.collector.finish(remote, monitor.job_ended)
        return Unfetched(problem) if problem else None
    if not plan.timeline:
        return None
    is_ours = plan.our_timeline is not None
    return fetch_timeline(remote, plan.timeline, Path(plan.folder, TIMELINE), is_ours=is_ours, since=started)


def _record_hosts(folder: Path, survey: ProbeOutput) -> dict[str, str]:
    """Returns the versions of Horovod and its frameworks that the hosts agree on."""
    hosts = survey.hosts_with_counters()
    if not hosts:
        return {}
    with contextlib.suppress(OSError):
        write_hosts(folder, hosts)
    return dict(sorted(set.intersection(*(set(host["packages"].items()) for host in hosts))))
