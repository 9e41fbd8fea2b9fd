"""What runs beside a job: a sampler on each host, the shipper, and the examination of a job that stands still.

All of it runs in threads and processes of its own. What fails there becomes a note, and the job never notices.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...host_state.probe_output import Reports
from ...host_state.thinning import MOST_SAMPLE_BYTES
from ...store.live import LIVE, Heartbeat, write_heartbeat
from ...store.run import SAMPLES
from ...store.samples import SampleLog
from ..hangs.examination import Examination
from ..planning.plan import Plan
from ..profiling.asking import Profiles
from ..remote.helpers import Remote
from ..remote.ownership import MARKER
from ..remote.survey import sampler_program
from ..shipping.progress import Progress
from ..shipping.shipper import Shipper

# The job's own launcher goes first, so that ours never takes a port or a Slurm step that it needs.
_HEAD_START_S, _SLURM_HEAD_START_S = 2.0, 4.0
# A helper that has said nothing for this long is started anew. After a failure, it waits ever longer.
_SILENCE_S, _FIRST_RETRY_S, _LONGEST_RETRY_S = 120.0, 2.0, 600.0
# The helpers end by themselves once the ranks have. They get this long for that.
_LAST_WORDS_S = 1.0
# A job that is shorter than this can end before its helpers have started.
_SHORT_JOB_S = 10.0
# The samples get this share of --max-timeline.
_SAMPLES_SHARE = 0.1
# Wrappers on several hosts share the run's bound on samples, but each gets at least this much.
_FEWEST_SAMPLE_BYTES = 1_000_000
_HEARTBEAT_S = 1.0


class Monitor:
    def __init__(self, plan: Plan, started: float) -> None:
        self._plan, self._folder, self._began = plan, Path(plan.folder), time.monotonic()
        own_bytes = max(MOST_SAMPLE_BYTES // (plan.record.host_count or 1), _FEWEST_SAMPLE_BYTES)
        sample_bytes = min(_SAMPLES_SHARE * (plan.max_timeline_bytes or 1e18), own_bytes)
        self._samples, self._has_samples = SampleLog(self._folder / SAMPLES, int(sample_bytes)), False
        self._ended, self._ended_at = threading.Event(), 0.0
        self._problems: dict[str, str] = {}
        self._threads: list[threading.Thread] = []
        self.examination = Examination(plan, self._should_stop)
        self.progress = Progress(self.examination.motion.hear_of_a_step)
        self.shipper = Shipper(plan, started, self.progress)
        self._follower = self.shipper.follower
        self._profiles = Profiles(plan, self.shipper, self._should_stop)

    def start(self) -> None:
        tasks: list[tuple[Callable[[], str | None], str]] = []
        if self._plan.survey:
            tasks.append((self._sample, "sampler"))
        if self._follower:
            tasks.append((self._follow, "shipper"))
        if self._plan.is_live:
            tasks.append((self._write_heartbeats, "heartbeat"))
        if self.examination.channel.ranks_folder:
            tasks.append((lambda: self.examination.run(self._ended), "examination"))
        if self._plan.is_live and self._plan.out_folder:
            tasks.append((lambda: self._profiles.run(self._ended), "profiles"))
        with contextlib.suppress(OSError, RuntimeError):  # a full disk, or no more threads
            if self._plan.is_live:
                (self._folder / LIVE).mkdir(exist_ok=True)
            for task in tasks:
                thread = threading.Thread(target=self._keep_trying, args=task, daemon=True)
                thread.start()
                self._threads.append(thread)

    def stop(self, has_succeeded: bool) -> None:
        """Open MPI's launchers share a folder, which the last to end removes. So none may start before this returns."""
        self._ended_at = time.monotonic()
        self._ended.set()
        for thread in self._threads:
            thread.join()
        try:
            self.examination.close(has_succeeded)
        except Exception as error:
            self._problems["examination"] = str(error) if isinstance(error, OSError) else repr(error)

    @property
    def job_ended(self) -> float:
        return self._ended_at

    def notes(self) -> list[str]:
        notes = self._follower.notes() if self._follower else []
        if self._ended_at - self._began < _SHORT_JOB_S:
            return notes
        if not self._has_samples and (problem := self._problems.get("sampler")):
            notes.append(f"the hosts were not sampled: {problem}")
        if problem := self._problems.get("examination") or self.examination.problem:
            notes.append(f"the ranks could not be examined for a hang: {problem}")
        if self._follower and not self._follower.has_heard and (problem := self._problems.get("shipper")):
            notes.append(f"the recording could not be followed or bounded while the job ran: {problem}")
        return notes

    def _keep_trying(self, task: Callable[[], str | None], name: str) -> None:
        wait_s = _SLURM_HEAD_START_S if self._plan.record.launcher == "srun" else _HEAD_START_S
        retry_s = _FIRST_RETRY_S
        while not self._ended.wait(wait_s):
            try:
                problem = task()
            except Exception as error:
                problem = str(error) if isinstance(error, (InputError, OSError)) else repr(error)
            if problem and not self._ended.is_set():
                self._problems[name] = problem
            wait_s, retry_s = retry_s, min(2 * retry_s, _LONGEST_RETRY_S)

    def _should_stop(self) -> bool:
        return self._ended.is_set() and time.monotonic() > self._ended_at + _LAST_WORDS_S

    def _sample(self) -> str | None:
        plan = self._plan
        order: dict[str, object] = {
            "marker": MARKER,
            "run": plan.record.id,
            "timeline": plan.timeline,
            "not_before": self.shipper.timeline and self.shipper.timeline.not_before,
            "recorder": plan.out_folder,
            "sends_rows": plan.is_live,
            "answers": self.examination.channel.ranks_folder,
            "py_spy": shutil.which("py-spy", path=os.path.dirname(sys.executable)),
            "unheard": os.fspath(self.examination.channel.unheard_folder),
        }
        remote = Remote(plan.user_launch(), _SILENCE_S, self._should_stop)
        is_local = remote.launch.runs_only_here()
        run = remote.run_here if is_local else remote.run
        problem = run(sampler_program(remote.launch, order, is_local), Reports(self._take).take, is_transfer=True)
        if not self._ended.is_set() and problem:
            self.examination.channel.forget_the_samplers()
        return problem or (None if self._plan.script else "no host showed a rank of the job to a Python 3.7 or later")

    def _follow(self) -> str | None:
        assert self._follower
        while not self._follower.can_start:
            if self._ended.wait(0.2):
                return None
        return self._follower.follow(self._should_stop, _SILENCE_S)

    def _write_heartbeats(self) -> None:
        while not self._ended.wait(_HEARTBEAT_S):
            stamp = self._follower.archive.stamp if self._follower else 0
            silent_s, is_examined = self.progress.silent_s(time.monotonic()), self.examination.ranks_answer
            with contextlib.suppress(OSError):
                write_heartbeat(self._folder, Heartbeat(time.time(), silent_s, stamp, is_examined))

    def _take(self, message: dict[str, Any]) -> None:
        if message["kind"] == "sample":
            self._take_sample(message)
        else:
            self.examination.take(message)

    def _take_sample(self, sample: dict[str, Any]) -> None:
        del sample["kind"]
        self._profiles.take_sample(sample)
        if rows := sample.pop("rows", None):
            self.shipper.live_rows.take(rows)
        has_files = sample.pop("has_step_times", False) or sample.get("has_timeline")
        if self._follower and has_files and (not self._follower.host or "0" in sample["ranks"]):
            self._follower.host = sample["host"]
        # A script without ranks may only wait for a job that it has handed to a scheduler.
        is_the_job = bool(sample["ranks"]) or not self._plan.script
        self.examination.take_sample(sample, is_idle=sample.pop("is_idle", False) and is_the_job)
        sample.pop("motion", None)
        if sample["ranks"]:
            self._has_samples = True
            with contextlib.suppress(OSError):  # a full disk
                self._samples.add(sample | {"heard": round(time.time(), 3)})
