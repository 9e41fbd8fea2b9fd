"""Finds the files that a user means by the names that they give."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.context import JobContext
from ..core.errors import InputError
from ..core.frameworks import HOROVOD, PYTORCH, Framework
from ..host_state.facts import HostFacts, read_host
from ..launchers.mpi.openmpi import major_version_of
from ..launchers.pytorch.common import TORCH_LAUNCHERS
from ..logs.facts import Kind, LogFacts
from ..logs.files import is_log, logs_in, short_names
from ..logs.parsers.launch import launcher_in
from ..store import live
from ..store import run as run_folder
from ..store.live import Heartbeat
from ..store.run import RunRecord
from ..store.run_parts import joined_record, parts_in
from ..streams import plain_name, plain_or_compressed
from .flight_recorder import dumps_in, is_dump
from .horovod.source import READER as HOROVOD_READER
from .jax.source import READER as JAX_READER
from .pytorch.source import READER as PYTORCH_READER
from .reader import PathLike, Reader
from .sources import files_in, reader_of

# Beside traces, only such files are taken for the job's output.
_NAMED_LIKE_A_LOG = re.compile(r"(?:log|\.out|\.err)(?:\.\w+)?$")


@dataclass
class Inputs:
    reader: Reader | None = None
    files: list[PathLike] = field(default_factory=list)  # for that reader
    logs: list[PathLike] = field(default_factory=list)
    step_logs: list[Path] = field(default_factory=list)
    phase_rows: list[Path] = field(default_factory=list)  # the light recorder's files
    record: RunRecord | None = None
    hosts: list[HostFacts] = field(default_factory=list)
    samples: list[Path] = field(default_factory=list)
    summary: Path | None = None
    heartbeat: Heartbeat | None = None  # of a job that is running, or was when its wrapper last wrote
    is_unfinished: bool = False  # the job runs, or its files are still being fetched
    earlier_attempts: list[Path] = field(default_factory=list)  # the folder of each hvd.init() but the last
    dumps: list[Path] = field(default_factory=list)  # Flight Recorder's
    run_folders: list[Path] = field(default_factory=list)
    commands: int = 1  # how many run folders were joined

    @property
    def timeline(self) -> PathLike | None:
        """The file of a source that has one for the whole job."""
        return self.files[0] if self.reader and self.reader.has_one_file else None

    @property
    def traces(self) -> list[PathLike]:
        """The files of a source that has one for each rank."""
        return [] if self.timeline else self.files

    @property
    def _framework(self) -> Framework:
        if self.reader and self.files:
            return self.reader.framework
        if self.record is None:
            return PYTORCH if self.dumps or self.step_logs else HOROVOD
        return PYTORCH if self.step_logs or self.record.launcher in TORCH_LAUNCHERS else HOROVOD

    @property
    def is_whole_run(self) -> bool:
        count = self.record.host_count if self.record else 0
        return count is None or 0 < count <= self.commands

    def context_with(self, facts: LogFacts) -> JobContext:
        """With what only the logs show of the launcher and the framework."""
        context = replace(self.context, shown_launcher=launcher_in(facts))
        frameworks = facts.values(Kind.FRAMEWORK) | (
            {"pytorch"} if context.shown_launcher in TORCH_LAUNCHERS else set()
        )
        is_unrecorded = not self.files and (self.record is None or self.record.launcher == "script")
        return replace(context, framework=PYTORCH) if is_unrecorded and frameworks == {"pytorch"} else context

    @property
    def context(self) -> JobContext:
        record = self.record
        if record is None:
            return JobContext(framework=self._framework)
        was_stopped = record.outcome.status in ("timeout", "interrupted", "wrapper-killed")
        silent_s, is_examined = record.silent_s if was_stopped else None, record.was_examined
        if self.heartbeat:
            silent_s, is_examined = self.heartbeat.silent_s, self.heartbeat.is_examined
        return JobContext(
            launcher=record.launcher,
            framework=self._framework,
            open_mpi=major_version_of(record.versions.get("launcher", "")),
            settings=record.settings | record.added,
            hosts=tuple(record.hosts),
            ranks=record.ranks,
            rank0_on_one_core=record.rank0_on_one_core,
            exit_code=record.outcome.exit_code if record.outcome.status == "exited" else None,
            was_stopped=was_stopped,
            is_running=self.heartbeat is not None,
            silent_s=silent_s,
            is_examined=is_examined,
        )


def find_inputs(paths: Sequence[PathLike], logs: Sequence[PathLike] = ()) -> Inputs:
    """Several paths must be of one PyTorch job: its ranks' traces, or its hosts' run folders."""
    given = [os.fspath(name) for name in (*paths, *logs)]
    if not given:
        raise InputError("nothing to analyse: give a timeline, a run folder, or a job's log")
    if given.count("-") > 1:
        raise InputError("standard input can be read only once: give - for one file, and paths for the others")
    distinct = list({os.path.realpath(path): path for path in paths}.values())
    inputs = _joined(distinct) if len(distinct) > 1 else _of_path(distinct[0]) if distinct else Inputs()
    inputs.logs += logs
    return inputs


def is_timeline_or_run(path: str) -> bool:
    if os.path.isdir(path):
        has_own_files = any(plain_or_compressed(Path(path, name)) for name in (run_folder.RECORD, run_folder.TIMELINE))
        return (
            has_own_files
            or _is_attempt_of_a_run(Path(path))
            or bool(parts_in(Path(path)) or dumps_in(Path(path)) or files_in(Path(path))[1])
        )
    is_empty_log = os.path.isfile(path) and not os.path.getsize(path) and not path.endswith(".json")
    return not is_empty_log and not is_log(path)


def _of_path(path: PathLike) -> Inputs:
    if os.path.isdir(path):
        return _of_folder(Path(path))
    if is_dump(path):
        return Inputs(dumps=[Path(path)])
    reader = reader_of(path)
    return Inputs(reader, [path]) if reader else Inputs(logs=[path])


def _is_attempt_of_a_run(folder: Path) -> bool:
    whole_path = folder.resolve()
    return live.is_attempt(whole_path) and (whole_path.parent / run_folder.RECORD).exists()


def _of_attempt(folder: Path) -> Inputs:
    """It has its own timeline, and shares the run's log, hosts and samples."""
    run = _of_folder(folder.resolve().parent)
    timeline = live.timeline_so_far(folder) or plain_or_compressed(folder / run_folder.TIMELINE)
    if not timeline:
        raise InputError(f"{folder} has no timeline: within --max-timeline, only {run_folder.SUMMARY} could be kept")
    record = run.record and replace(run.record, silent_s=None, notes=[])
    summary = plain_or_compressed(folder / run_folder.SUMMARY.removesuffix(".gz"))
    return Inputs(
        HOROVOD_READER, [timeline], run.logs, record=record, hosts=run.hosts, samples=run.samples, summary=summary
    )


def _of_folder(folder: Path) -> Inputs:
    if _is_attempt_of_a_run(folder) and not (folder / run_folder.RECORD).exists():
        return _of_attempt(folder)
    timeline, log = (plain_or_compressed(folder / name) for name in (run_folder.TIMELINE, run_folder.LOG))
    own_logs = [log, plain_or_compressed(folder / run_folder.SCRIPT_LOG)] if log else []
    inputs = Inputs(logs=list(filter(None, own_logs)))
    if (folder / run_folder.RECORD).exists():
        inputs.record, inputs.hosts = run_folder.read_run(folder), _stored_hosts(folder)
        is_running = inputs.record.outcome.status == "running"
        if is_running and (launch := live.running_launch(folder)):
            return _of_folder(launch)
        inputs.is_unfinished = is_running or inputs.record.is_being_filed
        inputs.heartbeat = live.read_heartbeat(folder) if is_running else None
        inputs.samples = list(filter(None, [plain_or_compressed(folder / run_folder.SAMPLES)]))
        inputs.summary = plain_or_compressed(folder / run_folder.SUMMARY.removesuffix(".gz"))
        inputs.run_folders, inputs.dumps = [folder], sorted(folder.glob(f"{run_folder.TRACES}/{run_folder.NCCL_DUMP}*"))
        inputs.logs += logs_in(str(folder / run_folder.RANK_OUTPUT))
        inputs.earlier_attempts = live.earlier_attempts(folder)
        if so_far := live.timeline_so_far(folder) or timeline:
            inputs.reader, inputs.files = HOROVOD_READER, [so_far]
        else:
            inputs.reader, inputs.files = _recorded_traces(folder / run_folder.TRACES)
            for place in (run_folder.TRACES, live.LIVE):  # of two copies, the later one counts
                inputs.step_logs += sorted(folder.glob(f"{place}/[!.]*{run_folder.STEP_LOG}*"))
                inputs.phase_rows += _phase_rows_in(folder / place)
    elif parts := parts_in(folder):
        return _joined(parts)
    elif timeline and (reader := reader_of(timeline)) and reader.has_one_file:
        inputs.reader, inputs.files = reader, [timeline]
    else:
        if not log:
            _require_no_runs(folder)
        inputs.reader, files = files_in(folder)
        inputs.files = [*files]
        inputs.step_logs = sorted(folder.glob(f"[!.]*{run_folder.STEP_LOG}*"))
        inputs.phase_rows, inputs.dumps = _phase_rows_in(folder), dumps_in(folder)
        if not log and (logs := logs_in(str(folder))):
            others = set(logs) - set(map(str, inputs.dumps))
            named = [name for name in logs if name in others and _NAMED_LIKE_A_LOG.search(name)]
            inputs.logs = [*named] if inputs.traces or inputs.dumps else [folder]
        if not inputs.traces and not inputs.logs and not inputs.dumps:
            raise InputError(f"{_lacks(folder)}, and no trace or other log; give a run folder, a timeline or a log")
    return inputs


def _recorded_traces(folder: Path) -> tuple[Reader | None, list[PathLike]]:
    if profiles := sorted(folder.glob(f"[!.]*{run_folder.XLA_PROFILE}*")):
        return JAX_READER, [*profiles]
    traces = sorted(folder.glob("[!.]*.json*"))
    return PYTORCH_READER if traces else None, [*traces]


def _phase_rows_in(folder: Path) -> list[Path]:
    endings = (run_folder.PHASE_ROWS, run_folder.RECENT_ROWS)
    return sorted(path for path in folder.glob("r*") if plain_name(path).endswith(endings))


def _joined(paths: Sequence[PathLike]) -> Inputs:
    parts = [_of_path(path) for path in paths]
    names = short_names([os.path.normpath(path) for path in paths])
    records = {name: part.record for name, part in zip(names, parts, strict=True) if part.record}
    sizes = {(part.record.host_count, part.record.ranks) for part in parts if part.record}
    are_whole_runs = len(parts) > 1 and any(part.is_whole_run for part in parts)
    readers = [part.reader for part in parts if part.reader]
    is_mixed = any(reader is not readers[0] for reader in readers)
    if are_whole_runs or is_mixed or len(sizes) > 1 or any(part.timeline for part in parts):
        raise InputError(
            f"{paths[0]} and {paths[1]} are no logs, and no parts of one PyTorch job: "
            "give one timeline or run, or use `rank`"
        )
    hosts = {host.name: host for part in parts for host in part.hosts}
    return Inputs(
        logs=[log for part in parts for log in part.logs],
        reader=next(iter(readers), None),
        files=[path for part in parts for path in part.files],
        step_logs=[log for part in parts for log in part.step_logs],
        phase_rows=[path for part in parts for path in part.phase_rows],
        record=joined_record(list(records.values()), list(records)) if records else None,
        hosts=[hosts[name] for name in sorted(hosts)],
        samples=[path for part in parts for path in part.samples],
        heartbeat=max(filter(None, (part.heartbeat for part in parts)), key=_silent_s, default=None),
        is_unfinished=any(part.is_unfinished for part in parts),
        dumps=[dump for part in parts for dump in part.dumps],
        run_folders=[folder for part in parts for folder in part.run_folders],
        commands=len(records),
    )


def _silent_s(heartbeat: Heartbeat) -> float:
    """Only rank 0's host knows it."""
    return -1 if heartbeat.silent_s is None else heartbeat.silent_s


def _lacks(folder: Path) -> str:
    return f"{folder} has no run.json, timeline.json or job.log"


def _require_no_runs(folder: Path) -> None:
    if (folder / "runs").is_dir():
        raise InputError(f"{_lacks(folder)}; it holds a series of runs: use `hvd-timeline rank` or `scale`")
    if run := next(folder.glob(f"*/{run_folder.RECORD}"), None):
        raise InputError(f"{_lacks(folder)}; it holds run folders: give one of them, such as {run.parent}")


def _stored_hosts(folder: Path) -> list[HostFacts]:
    try:
        return sorted(map(read_host, run_folder.read_hosts(folder)), key=lambda host: host.name)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder / run_folder.HOSTS} is damaged: restore it from a copy, or remove it") from error
