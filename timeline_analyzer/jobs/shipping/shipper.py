"""Brings all that a job records on its hosts into the run folder.

While the job runs, `following` appends what grows. `copying` brings whole files, also from hosts that lack Python.
Nothing that was recorded is removed from a host before its copy is checked.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ...store.files import new_file
from ...store.run import TIMELINE, TRACES
from ..planning.plan import Plan
from ..remote.helpers import Remote
from ..remote.scratch import remove_scratch
from .copying import RANK_FILES, TIMELINE_NAME, Wanted, copies_of
from .following import Follower
from .live_steps import ArrivingRows, file_live_steps
from .progress import Progress
from .source import TimelineSource

_BLOCK_BYTES = 1 << 20
_NONE_WRITTEN = "the job wrote no timeline: it did not reach hvd.init(), or does not use Horovod"


@dataclass
class _Left:
    """Why a part of the recording may still be on the hosts."""

    timeline: str | None = None
    rank_files: str | None = None


class Shipper:
    def __init__(self, plan: Plan, started: float, progress: Progress) -> None:
        self._plan, self._folder = plan, Path(plan.folder)
        self._target, self._traces = self._folder / TIMELINE, self._folder / TRACES
        self.timeline = TimelineSource.of(plan, started)
        self.live_rows = ArrivingRows(self._folder)
        self._rank_folder = plan.out_folder or ""
        is_users_in_place = self.timeline and not self.timeline.is_ours and self.timeline.is_at(self._target)
        followed = self.timeline if plan.is_live and not is_users_in_place else None
        has_step_times = plan.out_folder and (plan.is_live or plan.survey)
        self.follower = Follower(plan, followed, progress) if followed or has_step_times else None

    def copy_rank_files(self, remote: Remote) -> None:
        """While the job runs. What fails is tried again after it."""
        self._copy(None, remote)

    def finish(self, remote: Remote, job_ended: float) -> list[str]:
        """Brings the rest, and clears the hosts. Returns notes on what failed."""
        plan, follower = self._plan, self.follower
        if follower and not follower.archive.is_empty:
            problem = follower.finish(remote, job_ended)
            left = replace(self._copy(None, remote), timeline=problem)
        else:
            left = self._copy(self.timeline, remote)
        if plan.recorder:
            with contextlib.suppress(OSError, EOFError):  # then they stay in live/, where they are read too
                file_live_steps(self._folder)
                self.live_rows.file(may_lack_files=bool(left.rank_files))
        notes, is_all_here = self._notes(left, remote), not left.timeline and not left.rank_files
        if plan.recorder and not plan.scratch and not left.rank_files:
            shutil.rmtree(plan.recorder.folder, ignore_errors=True)
        if plan.scratch and (problem := remove_scratch(plan.scratch, remote, is_all_here)) and is_all_here:
            notes.append(f"{plan.scratch} could not be removed from the hosts: {problem}")
        return notes

    def _notes(self, left: _Left, remote: Remote) -> list[str]:
        """One reason is enough. Under mpirun or srun, only the files show which framework the job used."""
        has_traces = self._traces.exists()
        if left.rank_files and (has_traces or not left.timeline):
            return [
                f"some traces, if there are any, are still in {self._rank_folder} on their hosts: {left.rank_files}"
            ]
        if left.timeline:
            return [left.timeline]
        was_followed = self.follower and not self.follower.archive.is_empty
        if not self.timeline or has_traces or was_followed or self._target.exists():
            return []
        if self.timeline.is_at(self._target):
            return [f"{_NONE_WRITTEN}, or rank 0 cannot see the run folder"]
        if not remote.launch.uses_containers:
            return [f"{_NONE_WRITTEN}, or a script starts it in a container with a /tmp of its own"]
        if self.timeline.is_ours:
            return [_NONE_WRITTEN]
        cure = "mount that folder, or leave the variable out"
        return [f"there is no timeline at {self.timeline} outside the container: {cure}"]

    def _copy(self, timeline: TimelineSource | None, remote: Remote) -> _Left:
        """What is on a disk that this host sees needs no launcher."""
        left, wanted = _Left(), Wanted()
        if timeline and not timeline.is_at(self._target):
            if timeline.is_here():
                left.timeline = bring_here(timeline, self._target)
            else:
                wanted = Wanted(timeline.path, timeline.not_before)
        if self._rank_folder and (not self._plan.scratch or remote.launch.runs_only_here()):
            left.rank_files = self._compress_here()
        elif self._rank_folder:
            wanted = replace(wanted, folder=self._rank_folder)
        if wanted.timeline or wanted.folder:
            of_the_hosts = self._copy_from_hosts(wanted, remote)
            return _Left(left.timeline or of_the_hosts.timeline, left.rank_files or of_the_hosts.rank_files)
        return left

    def _compress_here(self) -> str | None:
        from xopen import xopen  # only now, to keep it out of the time before a job starts

        try:
            for path in (path for pattern in RANK_FILES for path in Path(self._rank_folder).glob(pattern)):
                self._traces.mkdir(exist_ok=True)
                with (
                    new_file(self._traces / f"{path.name}.gz") as partial,
                    path.open("rb") as plain,
                    xopen(partial, "wb", compresslevel=1, threads=0, format="gz") as compressed,
                ):
                    shutil.copyfileobj(plain, compressed, _BLOCK_BYTES)
        except OSError as error:
            return error.strerror
        return None

    def _copy_from_hosts(self, wanted: Wanted, remote: Remote) -> _Left:
        try:
            with copies_of(wanted, remote, self._folder) as copies:
                for name, copy in copies.whole.items():
                    self._put_in_place(name, copy)
        except OSError as error:
            not_copied = f"the timeline could not be copied from {wanted.timeline} on rank 0's host: {error.strerror}"
            return _Left(not_copied if wanted.timeline else None, error.strerror if wanted.folder else None)
        left, of_timeline = _Left(), copies.failures.pop(TIMELINE_NAME, None) or copies.doubt
        if wanted.timeline and TIMELINE_NAME not in copies.whole and of_timeline:
            left.timeline = f"the timeline, if any, is still at {wanted.timeline} on rank 0's host: {of_timeline}"
        if wanted.folder:
            left.rank_files = copies.doubt or next(iter(copies.failures.values()), None)
        return left

    def _put_in_place(self, name: str, copy: Path) -> None:
        if name == TIMELINE_NAME:
            with new_file(self._target) as partial, gzip.open(copy) as compressed, partial.open("wb") as plain:
                shutil.copyfileobj(compressed, plain, _BLOCK_BYTES)
        else:
            self._traces.mkdir(exist_ok=True)
            with new_file(self._traces / copy.name) as partial:
                copy.replace(partial)


def bring_here(timeline: TimelineSource, target: Path) -> str | None:
    """Returns why that failed. The original stays, unless it is ours and on the same disk."""
    if timeline.is_ours:
        with contextlib.suppress(OSError):  # it is on another disk
            os.replace(timeline.path, target)
            return None
    try:
        with new_file(target) as partial:
            shutil.copyfile(timeline.path, partial)
    except OSError as error:
        return f"the timeline could not be copied from {timeline} on rank 0's host: {error.strerror}"
    return None
