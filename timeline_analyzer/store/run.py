"""A run folder: its record, the job's log, and what was recorded. It names no path, so it can be moved."""

from __future__ import annotations

import errno
import os
import time
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from ..core.errors import InputError
from ..core.settings import Settings
from ..options.catalogue import about_communication
from .files import read_record, without_secrets, write_record

FORMAT = 1
RECORD, LOG, TIMELINE, HOSTS = "run.json", "job.log", "timeline.json", "hosts.json"
SCRIPT_LOG = "script.log"  # the output of a script, beside that of its launcher
TRACES, STEP_LOG = "traces", ".steps"  # the folder of a PyTorch job's files, and the ending of its ranks' step times
XLA_PROFILE = ".xplane.pb"  # the ending of a JAX process's profile
PHASE_ROWS, RECENT_ROWS = ".phases", ".recent"  # there, the endings of their phase times: all, and the latest
NCCL_DUMP = "rank-dump-"  # in that folder, the start of the name of each of Flight Recorder's dumps
LAUNCH_FOLDER = "launch-{}"  # the run folder of each launcher that a script calls
ATTEMPT_FOLDER = "attempt-{}"  # the timeline of each hvd.init() but the last
RANK_OUTPUT = "ranks"  # the folder of the output that torchrun had redirected
SAMPLES = "samples.jsonl"  # what the hosts were doing
SUMMARY = "steps.csv.gz"  # a row for every step, where parts of the timeline were dropped
_MOST_RANKS = 10**7
_DEFAULT_PARENT = Path("hvd-runs")


@dataclass(frozen=True, kw_only=True)
class Outcome:
    # "running" in a folder that nothing is writing means that the machine went down.
    status: Literal["running", "exited", "timeout", "interrupted", "wrapper-killed", "not-started"] = "running"
    exit_code: int | None = None  # the wrapper's
    reason: str = "the job had not ended when this was written"
    seconds: float | None = None

    @property
    def succeeded(self) -> bool:
        return self.status == "exited" and self.exit_code == 0


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format: int
    id: str
    started: str
    command: list[str]  # as the user gave it
    launched: str = ""  # as it ran, in shell syntax
    launched_at: float | None = None  # the time of day, in seconds
    launcher: str
    settings: Settings = field(default_factory=Settings)  # the job's own, as far as they bear on communication
    environment: dict[str, str] = field(default_factory=dict)  # such settings that the user's shell had
    added: Settings = field(default_factory=Settings)  # for the diagnosis
    versions: dict[str, str] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    ranks: int | None = None
    host_count: int | None = None  # of a job that is started with one command on each host; 0 if it is not known
    is_being_filed: bool = False  # the job has ended, and its files are still being fetched
    rank0_on_one_core: bool = False
    no_timeline: bool = False  # the user asked for no timeline and no profile
    silent_s: float | None = None  # when the job ended or was stopped, it had recorded nothing for this long
    was_examined: bool = False  # its ranks answered the wrapper, so a hang would be in hang.json
    outcome: Outcome = field(default_factory=Outcome)
    notes: list[str] = field(default_factory=list)  # what could not be recorded, and why

    def __post_init__(self) -> None:
        if self.ranks is not None and not 0 <= self.ranks < _MOST_RANKS:
            raise ValueError(f"a job cannot have {self.ranks} ranks")

    @property
    def began_s(self) -> float | None:
        """The time of day at which the job was started."""
        if self.launched_at:
            return self.launched_at
        try:
            return datetime.fromisoformat(self.started).timestamp()
        except (ValueError, OverflowError):  # a damaged record
            return None


@dataclass(frozen=True)
class HostsRecord:
    format: int
    hosts: list[dict[str, Any]]  # the probe's raw output


def read_run(folder: Path) -> RunRecord:
    record = read_record(folder / RECORD, RunRecord, FORMAT)
    return replace(
        record,
        settings=about_communication(record.settings),
        notes=[note for note in record.notes if note.strip()],
    )


def write_run(folder: Path, record: RunRecord) -> None:
    write_record(folder / RECORD, record)


def is_filed(folder: Path, record: RunRecord) -> bool:
    try:
        stored = read_run(folder)
    except InputError:
        return False
    return bool(without_secrets([stored.outcome, stored.notes]) == without_secrets([record.outcome, record.notes]))


def read_hosts(folder: Path) -> list[dict[str, Any]]:
    return read_record(folder / HOSTS, HostsRecord, FORMAT).hosts if (folder / HOSTS).exists() else []


def write_hosts(folder: Path, hosts: list[dict[str, Any]]) -> None:
    write_record(folder / HOSTS, HostsRecord(FORMAT, hosts))


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def claim_folder(wanted: Path | None) -> Path:
    """A folder that holds no earlier results. Creating job.log claims it against a second wrapper."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    candidates = [wanted] if wanted else (_DEFAULT_PARENT / (f"{stamp}-{n}" if n else stamp) for n in range(10_000))
    for folder in candidates:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            continue
        try:
            folder.mkdir(parents=True, exist_ok=True)
            os.close(os.open(folder / LOG, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
        except FileExistsError:
            continue
        except OSError as error:
            if not is_disk_full(error):  # a full disk costs the recording, never the job
                raise InputError(f"cannot create {folder}: {error.strerror}; give --out another folder") from error
        return folder
    raise InputError(
        f"{wanted} exists and is not an empty folder: give --out a new one; a run is never overwritten. "
        "Several hosts can share it only with --per-host"
    )
