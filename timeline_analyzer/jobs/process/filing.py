"""What is done after a job: its strays are ended, and its timeline and its hosts' facts are fetched.

Nothing here may change the job's status. A step that fails becomes a note.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...host_state.probe_output import ProbeOutput
from ...store.live import remove_live
from ...store.run import TIMELINE, TRACES, RunRecord, write_hosts
from ..planning.plan import Plan
from ..planning.stand_ins import launch_folders
from ..remote.ending import end_local_processes, end_remote_processes
from ..remote.helpers import Remote
from ..remote.survey import survey_hosts
from ..shipping.rank_output import file_rank_output
from .monitor import Monitor
from .relay import Relay

_NO_STEP = (
    "the recorder saw no step of a torch.optim optimizer, and no call of a function under jax.jit. It needs "
    "PyTorch 2.0 with an update that is not compiled, or JAX 0.10, and a job that keeps PYTHONPATH and starts Python "
    "without -I, -E or -S"
)


def file_run(
    plan: Plan, record: RunRecord, remote: Remote, relays: list[Relay], survey: ProbeOutput, monitor: Monitor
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
            notes += _fetch(plan, remote, monitor, outcome.succeeded)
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


def _fetch(plan: Plan, remote: Remote, monitor: Monitor, has_succeeded: bool) -> list[str]:
    notes = monitor.shipper.finish(remote, monitor.job_ended)
    notes += file_rank_output(Path(plan.folder), plan.record.launched)
    has_recorded = Path(plan.folder, TIMELINE).exists() or Path(plan.folder, TRACES).exists()
    is_unrecorded = bool(plan.out_folder or plan.timeline) and not has_recorded and not plan.script
    return [_NO_STEP] if has_succeeded and not notes and is_unrecorded else notes


def _record_hosts(folder: Path, survey: ProbeOutput) -> dict[str, str]:
    """Returns the versions of Horovod and its frameworks that the hosts agree on."""
    hosts = survey.hosts_with_counters()
    if not hosts:
        return {}
    with contextlib.suppress(OSError):
        write_hosts(folder, hosts)
    return dict(sorted(set.intersection(*(set(host["packages"].items()) for host in hosts))))
