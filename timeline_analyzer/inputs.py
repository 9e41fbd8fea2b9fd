"""Finds the files that a user means by the names that they give."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .hosts.facts import HostFacts, read_host
from .launchers.openmpi import major_version_of
from .logs.files import is_log, logs_in
from .model import InputError, JobContext
from .store import run as run_folder
from .store.run import RunRecord
from .streams import plain_or_compressed

PathLike = str | os.PathLike[str]


@dataclass
class Inputs:
    timeline: PathLike | None
    logs: list[PathLike]
    context: JobContext = field(default_factory=JobContext)
    record: RunRecord | None = None
    hosts: list[HostFacts] = field(default_factory=list)


def find_inputs(path: PathLike | None, logs: Sequence[PathLike] = ()) -> Inputs:
    given = [os.fspath(name) for name in (path, *logs) if name is not None]
    if not given:
        raise InputError("nothing to analyse: give a timeline, a run folder, or a job's log")
    if given.count("-") > 1:
        raise InputError("standard input can be read only once: give - for one file, and paths for the others")
    if path is not None and is_log(os.fspath(path)):
        return Inputs(None, [path, *logs])
    if path is None or not os.path.isdir(path):
        return Inputs(path, list(logs))
    folder = Path(path)
    timeline, log = (plain_or_compressed(folder / name) for name in (run_folder.TIMELINE, run_folder.LOG))
    own_logs = [log, plain_or_compressed(folder / run_folder.SCRIPT_LOG)] if log else []
    inputs = Inputs(timeline, [*filter(None, own_logs), *logs])
    if (folder / run_folder.RECORD).exists():
        record = inputs.record = run_folder.read_run(folder)
        inputs.hosts = _stored_hosts(folder)
        inputs.context = JobContext(
            launcher=record.launcher,
            open_mpi=major_version_of(record.versions.get("launcher", "")),
            settings=record.settings | record.added,
            hosts=tuple(record.hosts),
            ranks=record.ranks,
            rank0_on_one_core=record.rank0_on_one_core,
            exit_code=record.outcome.exit_code if record.outcome.status == "exited" else None,
            was_stopped=record.outcome.status in ("timeout", "interrupted", "wrapper-killed"),
        )
    elif not (timeline or log):
        _require_a_folder_of_logs(folder)
        inputs.logs.insert(0, folder)
    return inputs


def is_timeline_or_run(path: str) -> bool:
    if os.path.isdir(path):
        return any(plain_or_compressed(Path(path, name)) for name in (run_folder.RECORD, run_folder.TIMELINE))
    is_empty_log = os.path.isfile(path) and not os.path.getsize(path) and not path.endswith(".json")
    return not is_empty_log and not is_log(path)


def _require_a_folder_of_logs(folder: Path) -> None:
    lacks = f"{folder} has no run.json, timeline.json or job.log"
    if (folder / "runs").is_dir():
        raise InputError(f"{lacks}; it holds a series of runs: use `hvd-timeline rank` or `scale`")
    if run := next(folder.glob(f"*/{run_folder.RECORD}"), None):
        raise InputError(f"{lacks}; it holds run folders: give one of them, such as {run.parent}")
    if not logs_in(str(folder)):
        raise InputError(f"{lacks}, and no other log; give a run folder, a timeline or a log")


def _stored_hosts(folder: Path) -> list[HostFacts]:
    try:
        return sorted(map(read_host, run_folder.read_hosts(folder)), key=lambda host: host.name)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder / run_folder.HOSTS} is damaged: restore it from a copy, or remove it") from error
