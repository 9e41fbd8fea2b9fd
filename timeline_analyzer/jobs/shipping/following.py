"""Collects the timeline while the job runs, through a shipper on rank 0's host."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.units import format_bytes
from ...hosts.probe_output import Reports
from ...store.run import TIMELINE
from ..planning.plan import Plan
from ..remote.helpers import Remote
from ..remote.ownership import MARKER
from ..remote.survey import shipper_program
from .archive import Archive
from .fetch import is_here
from .progress import Progress

# A timeline that is written in the run folder itself keeps a quarter of the limit, and its copy gets the rest.
_BESIDE_THE_ORIGINAL_SHARE = 0.7
# The shipper's word that the timeline has ended counts if the launcher ends this soon after it.
_BELIEVED_S = 5
# The last fetch is made this often if pieces of it go astray.
_LAST_TRIES = 3


class Collector:
    def __init__(self, plan: Plan, not_before: int, progress: Progress) -> None:
        assert plan.timeline
        self._plan, self._source, self._not_before, self._progress = plan, plan.timeline, not_before, progress
        self._is_in_the_run_folder = Path(self._source).absolute() == Path(plan.folder, TIMELINE)
        limit_bytes = plan.max_timeline_bytes
        if limit_bytes and self._is_in_the_run_folder:
            limit_bytes = int(limit_bytes * _BESIDE_THE_ORIGINAL_SHARE)
        self.archive = Archive(Path(plan.folder), limit_bytes)
        self.host: str | None = None  # where a sampler has seen the timeline
        self._ending: tuple[bytes, float] | None = None
        self._write_error: str | None = None
        self._punch_error: str | None = None
        self._next_report = 0
        self._needs_a_new_shipper = False

    @property
    def can_start(self) -> bool:
        return self.host is not None or self._is_here()

    def follow(self, should_stop: Callable[[], bool], limit_s: float) -> str | None:
        """Returns when the job has ended, or the shipper has failed. Then it says why.

        A shipper hears nothing from us. So if a piece goes astray or cannot be stored, a new one takes its place.
        """
        while True:
            remote = Remote(self._plan.user_launch(), limit_s, lambda: should_stop() or self._needs_a_new_shipper)
            problem = self._run_shipper(remote, is_last=False)
            if should_stop() or not self._needs_a_new_shipper:
                return problem

    def finish(self, remote: Remote, job_ended: float) -> str | None:
        """Fetches the rest, and makes the run's timeline. Returns what went wrong, if anything did."""
        problem = None
        if self._write_error or not self._ending or self._ending[1] < job_ended - _BELIEVED_S:
            for _ in range(_LAST_TRIES):
                self._write_error = None
                problem = self._run_shipper(remote, is_last=True)
                if not self._needs_a_new_shipper:
                    break
        ending = self._ending[0] if self._ending and not self._write_error else None
        if ending is not None or not self._is_in_the_run_folder:  # else a short copy would replace the original
            try:
                self.archive.finish(ending or b"")
            except OSError as error:
                self._write_error = error.strerror
        if self._write_error:
            return f"the timeline could not be copied from {self._source} on rank 0's host: {self._write_error}"
        if not self._ending:
            return f"the timeline's end is still at {self._source} on rank 0's host: {problem or 'it did not arrive'}"
        return None

    def notes(self) -> list[str]:
        notes = []
        if self._punch_error:
            notes.append(
                f"--max-timeline could not bound {self._source}, whose disk cannot free a part of a file "
                f"({self._punch_error}). Set HVD_TIMELINE_SCRATCH to a folder on ext4, XFS or tmpfs"
            )
        if lost_bytes := self.archive.lost_bytes:
            notes.append(f"{format_bytes(lost_bytes)} of the timeline were lost before they reached the run folder")
        return notes

    def _is_here(self) -> bool:
        return is_here(self._source, self._plan.our_timeline is not None, self._not_before)

    def _run_shipper(self, remote: Remote, is_last: bool) -> str | None:
        is_local = self._is_here()
        self._next_report, self._needs_a_new_shipper, self._ending = 0, False, None
        order: dict[str, object] = {
            "marker": MARKER,
            "run": self._plan.record.id,
            "timeline": self._source,
            "host": None if is_local else self.host,
            "stamp": self.archive.stamp,
            "offset": self.archive.offset,
            "limit_bytes": self._plan.max_timeline_bytes if self._plan.our_timeline and not is_last else None,
            "is_copied": not self._write_error,
            "is_last": is_last,
        }
        program = shipper_program(remote.launch, order, is_local)
        run = remote.run_here if is_local else remote.run
        return run(program, Reports(self._take).take, is_transfer=True)

    def _take(self, report: dict[str, Any]) -> None:
        data = report["text"].encode("latin-1")
        self._progress.hear(has_grown=bool(data))
        self._punch_error = report["problem"] or self._punch_error
        if self._needs_a_new_shipper or report["number"] < self._next_report:
            return
        if report["number"] > self._next_report:  # a launcher has spliced its lines
            self._needs_a_new_shipper = True
            return
        self._next_report += 1
        if report["ending"] is not None:
            ending = report["ending"] if data or report["stamp"] == self.archive.stamp else ""
            self._ending = ending.encode("latin-1"), time.monotonic()
        if not self._write_error:
            try:
                self.archive.add(report["stamp"], report["offset"], data)
            except OSError as error:  # the next shipper only keeps the other disk from filling
                self._write_error, self._needs_a_new_shipper = error.strerror, True
