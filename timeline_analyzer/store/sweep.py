"""A sweep folder, which a scaling ladder uses too: sweep.json, and runs/ with a trial.json in each finished run."""

from __future__ import annotations

import errno
import fcntl
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..core.errors import InputError
from ..options.catalogue import about_communication
from .files import DamagedRecord, is_temporary_of, read_record, write_record
from .sweep_record import SweepRecord, Trial
from .sweep_secrets import SweptSecrets
from .team import TEAM

# Format 2 adds searches, tunings and the program's own flags.
FORMAT, TRIAL_FORMAT = 2, 1
RECORD, _TRIAL, _LOCK, _RUNS = "sweep.json", "trial.json", ".lock", "runs"
# The round of a run with the timeline on, made to be diagnosed. It is no sample.
DIAGNOSED = 0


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
        write_record(self.path / RECORD, replace(record, format=FORMAT))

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
        self.require_no_other_files()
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

    def require_no_other_files(self) -> None:
        if self._holds_other_files():
            raise InputError(f"{self.path} holds other files: give --out a new folder")

    def new_links_folder(self) -> Path:
        """For the output of a tuning's measurement of the links."""
        return next(path for number in itertools.count(1) if not (path := self.path / f"links-{number}").exists())

    def _holds_other_files(self) -> bool:
        """One listing decides, since another sweep may be writing its first record right now."""
        if not self.path.is_dir():
            return self.path.exists()
        names = os.listdir(self.path)
        return RECORD not in names and not all(name in (_LOCK, TEAM) or is_temporary_of(name, RECORD) for name in names)


def _without_swept_secrets(record: SweepRecord) -> SweepRecord:
    """Release 1.0 stored the values that a sweep tries, also in the names of its configurations."""
    configurations, search = SweptSecrets().take_out(record.configurations, record.search)
    new_names = {old.name: new.name for old, new in zip(record.configurations, configurations, strict=True)}
    skipped = {new_names.get(name, name): reason for name, reason in record.skipped.items()}
    return replace(record, configurations=configurations, search=search, skipped=skipped)


def _open_no_link(path: str, flags: int) -> int:
    """In a shared folder, another user could make the lock a link to a file of ours."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o666)
