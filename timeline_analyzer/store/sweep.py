"""A sweep folder, which a scaling ladder uses too: sweep.json, and runs/ with a trial.json in each finished run."""

from __future__ import annotations

import errno
import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..core.errors import InputError
from ..core.findings import Finding
from ..core.settings import Settings
from ..core.transport import Verdict
from ..options.catalogue import about_communication
from .files import DamagedRecord, is_temporary_of, read_record, write_record
from .sweep_secrets import SweptSecrets

# Format 2 adds searches, tunings and the program's own flags. A folder that has none of those is written in format 1.
FORMAT, _FIRST_FORMAT, TRIAL_FORMAT = 2, 1, 1
RECORD, _TRIAL, _LOCK, _RUNS = "sweep.json", "trial.json", ".lock", "runs"
# The round of a run with the timeline on, made to be diagnosed. It is no sample.
DIAGNOSED = 0
_MOST = 10**7

Measure = Literal["metric", "throughput", "step-time", "step-rate", "run-time"]


@dataclass(frozen=True, kw_only=True)
class Configuration:
    name: str
    settings: Settings = field(default_factory=Settings)
    hosts: dict[str, int] = field(default_factory=dict)  # of a ladder's rung: ranks by host
    command: str = ""  # ready to paste
    args: dict[str, str] = field(default_factory=dict)  # the program's own flags
    unbinds: bool = False  # the ranks may use all cores
    point: list[int] = field(default_factory=list)  # in a search: its choice on each axis

    def __post_init__(self) -> None:
        if not all(0 < ranks < _MOST for ranks in self.hosts.values()):
            raise ValueError(f"{self.name} gives a host an impossible number of ranks")


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Every combination of one choice from each axis."""

    axes: list[list[Configuration]]  # a choice without a name is known by its settings
    fixed: Configuration = Configuration(name="")
    excluded: list[Settings] = field(default_factory=list)  # what has all of one of these is left out

    def __post_init__(self) -> None:
        if not all(self.axes):
            raise ValueError("an axis has no choice")


@dataclass(frozen=True, kw_only=True)
class SearchPlan:
    """Rounds 1 to `pairs` confirm the pick. Each run of the search has a later number of its own."""

    runs: int  # the most, of all kinds together
    pairs: int
    grids: list[Grid] | None = None  # a tuning has none until its cures have been tried
    pick: int | None = None  # set once the search is over; 0 if it found nothing to confirm

    def __post_init__(self) -> None:
        if not 0 <= 2 * self.pairs < self.runs < _MOST:
            raise ValueError("its number of runs is impossible")


@dataclass(frozen=True, kw_only=True)
class TriedCure:
    """It was tried in one diagnosed run, on top of the cures that were kept before it."""

    fault: Finding
    name: str
    configuration: int
    is_kept: bool
    is_gone: bool  # the fault
    change: float | None  # of the figure, against the run before; None if the run failed
    reason: str | None = None  # why it failed


@dataclass(frozen=True, kw_only=True)
class Tuning:
    checkup: list[Finding] | None = None  # `doctor`'s
    cures: list[TriedCure] = field(default_factory=list)
    cured: int = 0  # the configuration with all cures that were kept
    why_no_search: str | None = None


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    format: int
    kind: Literal["sweep", "scale", "tune"]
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
    search: SearchPlan | None = None
    tuning: Tuning | None = None

    def __post_init__(self) -> None:
        if not 0 < self.repeats < _MOST:
            raise ValueError(f"{self.repeats} is no number of repeats")
        if self.kind == "scale" and not all(rung.hosts for rung in self.configurations):
            raise ValueError("a rung has no hosts")
        if (self.kind == "tune") != bool(self.search and self.tuning):
            raise ValueError("its kind does not fit its parts")
        named = [self.search.pick or 0] if self.search else []
        named += [self.tuning.cured, *(cure.configuration for cure in self.tuning.cures)] if self.tuning else []
        if not all(0 <= index < len(self.configurations) for index in named):
            raise ValueError("it names a configuration that it does not list")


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

    def __post_init__(self) -> None:
        is_measured = self.value is not None and 1e-100 < self.value < 1e100
        if not is_measured and (self.status == "ok" or self.value is not None):
            raise ValueError(f"a run that is {self.status} cannot have the figure {self.value}")
        if min(self.configuration, self.round) < 0 or not 0 <= self.seconds < 1e9:
            raise ValueError("its configuration, round or time is impossible")


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def read(self) -> SweepRecord:
        record = read_record(self.path / RECORD, SweepRecord, FORMAT, _without_swept_secrets)
        if not record.configurations:
            raise InputError(f"{self.path / RECORD} lists no configuration: restore it from a copy")
        return replace(record, settings=about_communication(record.settings))

    def write(self, record: SweepRecord) -> None:
        is_plain = not record.search and not any(entry.args for entry in record.configurations)
        write_record(self.path / RECORD, replace(record, format=_FIRST_FORMAT if is_plain else FORMAT))

    def _run_folders(self) -> list[Path]:
        return sorted(folder for folder in (self.path / _RUNS).glob("c*") if folder.is_dir())

    def _trial_in(self, folder: Path) -> Trial | None:
        """None for a run that has not been judged, or whose judgement is damaged."""
        try:
            return read_record(folder / _TRIAL, Trial, TRIAL_FORMAT) if (folder / _TRIAL).exists() else None
        except DamagedRecord:
            return None

    def trials(self) -> dict[tuple[int, int], tuple[Trial, Path]]:
        """By configuration and round; of several attempts, the last."""
        count = len(self.read().configurations)
        found = [(trial, folder) for folder in self._run_folders() if (trial := self._trial_in(folder))]
        return {
            (trial.configuration, trial.round): (trial, path) for trial, path in found if trial.configuration < count
        }

    def damaged_trials(self) -> list[Path]:
        """Those that no later attempt has replaced."""
        judged = self.trials()
        unjudged = (folder / _TRIAL for *key, folder in self.unjudged_runs() if tuple(key) not in judged)
        return [path for path in unjudged if path.exists()]

    def unjudged_runs(self) -> Iterator[tuple[int, int, Path]]:
        """Configuration, round and folder of each run that has no sound trial.json."""
        for folder in self._run_folders():
            if (name := re.match(r"c(\d+)-(?:r(\d+)|diagnosed)", folder.name)) and not self._trial_in(folder):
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
        if self._holds_other_files():
            raise InputError(f"{self.path} holds other files: give --out a new folder")
        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / _LOCK, "a", opener=_open_no_link) as lock:
            locked = True
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EWOULDBLOCK, errno.EACCES):
                    raise InputError(
                        f"another sweep is running in {self.path}: wait for it, or use another --out"
                    ) from error
                locked = False  # Lustre without its flock option
            if locked:
                for name in os.listdir(self.path):
                    if is_temporary_of(name, RECORD):
                        (self.path / name).unlink(missing_ok=True)
            yield locked

    def _holds_other_files(self) -> bool:
        """One listing decides, since another sweep may be writing its first record right now."""
        if not self.path.is_dir():
            return self.path.exists()
        names = os.listdir(self.path)
        return RECORD not in names and not all(name == _LOCK or is_temporary_of(name, RECORD) for name in names)


def _without_swept_secrets(record: SweepRecord) -> SweepRecord:
    """Release 1.0 stored the values that a sweep tries, also in the names of its configurations."""
    configurations, search = SweptSecrets().take_out(record.configurations, record.search)
    new_names = {old.name: new.name for old, new in zip(record.configurations, configurations, strict=True)}
    skipped = {new_names.get(name, name): reason for name, reason in record.skipped.items()}
    return replace(record, configurations=configurations, search=search, skipped=skipped)


def _open_no_link(path: str, flags: int) -> int:
    """In a shared folder, another user could make the lock a link to a file of ours."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)
