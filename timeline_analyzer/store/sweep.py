"""A sweep folder, which a scaling ladder uses too: sweep.json, and runs/ with a trial.json in each finished run."""

from __future__ import annotations

import errno
import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..model import InputError, Settings, Verdict
from .files import read_record, write_record

FORMAT = 1
RECORD, _TRIAL, _LOCK, _RUNS = "sweep.json", "trial.json", ".lock", "runs"
# The round of a run with the timeline on, made to be diagnosed. It is no sample.
DIAGNOSED = 0

Measure = Literal["metric", "throughput", "step-time"]


@dataclass(frozen=True, kw_only=True)
class Configuration:
    name: str
    settings: Settings = field(default_factory=Settings)
    hosts: dict[str, int] = field(default_factory=dict)  # of a ladder's rung: ranks by host
    command: str = ""  # ready to paste


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    format: int
    kind: Literal["sweep", "scale"]
    command: list[str]
    launcher: str
    settings: Settings  # the command's own
    configurations: list[Configuration]  # the first is the baseline
    metric: str | None
    lower_is_better: bool
    repeats: int
    seed: int
    measure: Measure | None = None  # settled by the first run
    unit: str = ""
    skipped: dict[str, str] = field(default_factory=dict)  # reasons, by configuration
    state: Literal["unfinished", "finished", "out-of-budget", "baseline-failed"] = "unfinished"


@dataclass(frozen=True, kw_only=True)
class Trial:
    format: int
    configuration: int
    round: int
    status: Literal["ok", "failed", "timeout"]
    reason: str | None = None
    value: float | None = None
    transport: Verdict = "unknown"
    fell_back: bool = False
    seconds: float = 0.0


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def read(self) -> SweepRecord:
        record = read_record(self.path / RECORD, SweepRecord, FORMAT)
        if not record.configurations:
            raise InputError(f"{self.path / RECORD} lists no configuration: restore it from a copy")
        return record

    def write(self, record: SweepRecord) -> None:
        write_record(self.path / RECORD, record)

    def _run_folders(self) -> list[Path]:
        return sorted(folder for folder in (self.path / _RUNS).glob("c*") if folder.is_dir())

    def trials(self) -> dict[tuple[int, int], tuple[Trial, Path]]:
        """By configuration and round; of several attempts, the last."""
        finished = [folder for folder in self._run_folders() if (folder / _TRIAL).exists()]
        found = [(read_record(folder / _TRIAL, Trial, FORMAT), folder) for folder in finished]
        return {(trial.configuration, trial.round): (trial, folder) for trial, folder in found}

    def unjudged_runs(self) -> Iterator[tuple[int, int, Path]]:
        """Configuration, round and folder of each run that has no trial.json."""
        for folder in self._run_folders():
            if not (folder / _TRIAL).exists() and (name := re.match(r"c(\d+)-(?:r(\d+)|diagnosed)", folder.name)):
                yield int(name[1]), int(name[2] or DIAGNOSED), folder

    def new_run_folder(self, configuration: int, number: int) -> Path:
        """An unfinished or failed attempt keeps its folder."""
        stem = f"c{configuration:03}-{'diagnosed' if number == DIAGNOSED else f'r{number:02}'}"
        folder, attempt = self.path / _RUNS / stem, 1
        while folder.exists():
            attempt += 1
            folder = folder.with_name(f"{stem}-attempt{attempt:03}")
        return folder

    def write_trial(self, folder: Path, trial: Trial) -> None:
        write_record(folder / _TRIAL, trial)

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Keeps a second sweep out; the kernel lets go even after kill -9. False where the file system cannot lock."""
        foreign = self.path.exists() and not self.exists()
        if foreign and (not self.path.is_dir() or any(entry.name != _LOCK for entry in self.path.iterdir())):
            raise InputError(f"{self.path} holds other files: give --out a new folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("a") as lock:
            locked = True
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EWOULDBLOCK, errno.EACCES):
                    raise InputError(
                        f"another sweep is running in {self.path}: wait for it, or use another --out"
                    ) from error
                locked = False  # Lustre without its flock option
            yield locked
