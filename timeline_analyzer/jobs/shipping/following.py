"""Follows the files that grow on rank 0's host: the timeline, and the recorder's step times."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.units import format_bytes
from ...host_state.probe_output import Reports
from ...payloads.sampler.step_logs import StepLogs
from ...store.live import LIVE
from ...store.run import STEP_LOG, TIMELINE
from ..planning.plan import Plan
from ..remote.helpers import Remote
from ..remote.ownership import MARKER
from ..remote.survey import shipper_program
from .archive import Archive
from .progress import Progress
from .source import TimelineSource

# A timeline that is written in the run folder itself keeps a quarter of the limit, and its copy gets the rest.
_BESIDE_THE_ORIGINAL_SHARE = 0.7
# The shipper's word that the timeline has ended counts if the launcher ends this soon after it.
_BELIEVED_S = 5
# The last fetch is made this often if pieces of it go astray.
_LAST_TRIES = 3
_STEP_LOG_NAME = re.compile(rf"rank-0\.[\w.-]+{re.escape(STEP_LOG)}")


class Follower:
    """`payloads/sampler/shipper.py` is its other end. It only appends to the copies."""

    def __init__(self, plan: Plan, timeline: TimelineSource | None, progress: Progress) -> None:
        self._plan, self._timeline, self._progress = plan, timeline, progress
        self._recorder = plan.out_folder
        self._is_in_the_run_folder = bool(timeline and timeline.is_at(Path(plan.folder, TIMELINE)))
        limit_bytes = plan.max_timeline_bytes
        if limit_bytes and self._is_in_the_run_folder:
            limit_bytes = int(limit_bytes * _BESIDE_THE_ORIGINAL_SHARE)
        self.archive = Archive(Path(plan.folder), limit_bytes)
        self.host: str | None = None  # where a sampler has seen the files
        self._step_bytes: dict[str, int] = {}  # that have arrived, by file
        self._stepped_at = 0.0
        self._ending: tuple[bytes, float] | None = None
        self._write_error: str | None = None
        self._punch_error: str | None = None
        self._next_report = 0
        self._needs_a_new_shipper = False

    @property
    def can_start(self) -> bool:
        return self.host is not None or self._is_here()

    @property
    def has_heard(self) -> bool:
        return bool(self._step_bytes) or not self.archive.is_empty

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
            return f"the timeline could not be copied from {self._timeline} on rank 0's host: {self._write_error}"
        if not self._ending:
            return f"the timeline's end is still at {self._timeline} on rank 0's host: {problem or 'it did not arrive'}"
        return None

    def notes(self) -> list[str]:
        notes = []
        if self._punch_error:
            notes.append(
                f"--max-timeline could not bound {self._timeline}, whose disk cannot free a part of a file "
                f"({self._punch_error}). Set HVD_TIMELINE_SCRATCH to a folder on ext4, XFS or tmpfs"
            )
        if lost_bytes := self.archive.lost_bytes:
            notes.append(f"{format_bytes(lost_bytes)} of the timeline were lost before they reached the run folder")
        return notes

    def _is_here(self) -> bool:
        if self._timeline and self._timeline.is_here():
            return True
        logs = StepLogs(self._recorder)
        logs.refresh()
        # If the job does not run on this host, another user may have made a folder of our name here.
        return 0 in logs.ranks.values() and os.lstat(self._plan.scratch or self._plan.folder).st_uid == os.geteuid()

    def _run_shipper(self, remote: Remote, is_last: bool) -> str | None:
        is_local = self._is_here()
        self._next_report, self._needs_a_new_shipper, self._ending = 0, False, None
        order: dict[str, object] = {
            "marker": MARKER,
            "run": self._plan.record.id,
            "timeline": self._timeline and self._timeline.path,
            "not_before": self._timeline and self._timeline.not_before,
            "recorder": None if is_last else self._recorder,
            "step_bytes": self._step_bytes,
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
        has_a_row, self._stepped_at = 0 < self._stepped_at != report["stepped_at"], report["stepped_at"]
        has_steps = has_a_row or any('"steps"' in text for text in report["steps"].values())
        self._progress.hear(has_grown=bool(data) or has_steps, has_moved=has_steps or b'"ph": "E"' in data)
        self._punch_error = report["problem"] or self._punch_error
        if self._needs_a_new_shipper or report["number"] < self._next_report:
            return
        if report["number"] > self._next_report:  # a launcher has spliced its lines
            self._needs_a_new_shipper = True
            return
        self._next_report += 1
        for name, text in report["steps"].items():
            self._take_steps(name, text.encode("latin-1"))
        if report["stamp"] is None:  # there is no timeline
            return
        if report["ending"] is not None:
            ending = report["ending"] if data or report["stamp"] == self.archive.stamp else ""
            self._ending = ending.encode("latin-1"), time.monotonic()
        if not self._write_error:
            try:
                self.archive.add(report["stamp"], report["offset"], data)
            except OSError as error:  # the next shipper only keeps the other disk from filling
                self._write_error, self._needs_a_new_shipper = error.strerror, True

    def _take_steps(self, name: str, text: bytes) -> None:
        offset = self._step_bytes.get(name, 0)
        self._step_bytes[name] = offset + len(text)
        if self._plan.is_live and _STEP_LOG_NAME.fullmatch(name):
            with contextlib.suppress(OSError):  # a full disk
                descriptor = os.open(Path(self._plan.folder, LIVE, name), os.O_WRONLY | os.O_CREAT, 0o666)
                with open(descriptor, "wb") as file:
                    file.seek(offset)
                    file.write(text)
