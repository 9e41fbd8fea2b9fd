"""Examines a job that has stopped moving, stores the verdict, and withdraws it when the job goes on."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ...core.snapshot import EarlierPause, Raised, Snapshot, joined
from ...store import hang as stored
from ...store.hang import SnapshotRecord
from ...store.live import LIVE, RANKS
from ...store.run import LOG
from ..planning.plan import Plan
from ..planning.stand_ins import launch_folders
from .channel import Channel, Report
from .libraries import Libraries
from .motion import Motion
from .other_parts import OtherParts

if TYPE_CHECKING:
    from ...diagnosis.hangs.verdict import Verdict

_POLL_S = 0.2
# Thousands of ranks are judged less often, so that it takes only this share of a core.
_JUDGING_EVERY_S, _SLOWEST_JUDGING_S, _CPU_SHARE = 1.0, 4.0, 0.2
# The ranks are asked after this long without progress, and after this many usual steps.
_QUIET_S, _QUIET_STEPS = 4.0, 3
# Each ask is a launch on all hosts. So one holds for a while, and longer in a long pause.
_SHORTEST_ASK_S, _LONGEST_ASK_S = 30, 300
# Ranks that fail move their counters too. So progress counts only if they are still there after this long.
_GOING_ON_S = 3.0
# A job that still runs this long after its ranks failed has been restarted.
_FAILING_S = 60.0
_ANSWER_S, _LAST_LOOK_S = 12.0, 3.0
_RECENT_S, _STORING_EVERY_S, _OUTPUT_S = 15.0, 10.0, 10.0
_SHARING_EVERY_S, _WAITING_FOR_OTHERS_S = 2.0, 22.0
_MOST_RAISED, _MOST_PAUSES = 64, 50


class Examination:
    def __init__(self, plan: Plan, should_stop: Callable[[], bool]) -> None:
        self._folder = Path(plan.folder)
        self.motion, self.channel, self._libraries = Motion(), Channel(plan, should_stop), Libraries(self._folder)
        self._others = OtherParts(self._folder)
        self._asked_until = 0.0
        self._waiting_asks: list[str] = []  # from `hvd-timeline stacks`
        self._their_ask: tuple[str | None, float] = None, 0
        self._answered_asks: list[str] = []
        self._snapshot: Snapshot | None = None  # of the present standstill, before any rank ended in it
        self._verdict: Verdict | None = None
        self._record: SnapshotRecord | None = None
        self._quiet_s, self._moved_at, self._next_judging = 0.0, 0.0, 0.0
        self._hung_since: float | None = None
        self._hang_seen_at = self._shared_at = 0.0
        self._before_a_failure: Snapshot | None = None
        self._pauses: list[EarlierPause] = []
        self._raised: list[Raised] = []
        self._raised_before = 0  # so many had raised when the job was last seen to stand still
        self._log_bytes, self._printed_at = 0, -_OUTPUT_S
        self._is_over = self._has_judged_the_end = self._was_stopped = False
        self.last_hung_s = 0.0  # it stays when the ranks fail
        self.has_seen_a_stop = False  # by another host's wrapper
        self._answered_at = -math.inf
        self.problem: str | None = None  # of a sampler that could not look at its ranks

    def take(self, message: dict[str, Any]) -> None:
        """From a sampler."""
        if message["kind"] == "ranks":
            self.channel.take_report(message)
        elif len(self._raised) < _MOST_RAISED:
            self._raised.append(msgspec.convert(message, Raised))
            with contextlib.suppress(OSError):
                stored.write_raised(self._folder, self._raised)

    def take_sample(self, sample: dict[str, Any], is_idle: bool) -> None:
        self.motion.take_sample(sample, is_idle and time.monotonic() - self._printed_at > _JUDGING_EVERY_S)
        self.channel.take_sample(sample)
        self.problem = sample.get("motion", {}).get("problem") or self.problem
        if sample.get("motion", {}).get("sees_processes"):
            self._answered_at = time.monotonic()

    @property
    def ranks_answer(self) -> bool:
        return time.monotonic() - self._answered_at < _RECENT_S

    def run(self, ended: threading.Event) -> None:
        stored.open_asks(self._folder)
        while not ended.wait(_POLL_S):
            with contextlib.suppress(OSError):  # a full disk
                self._note_output()
                self._answer_asks()
                if not self._is_over:
                    self._follow()
                elif self._snapshot and not self._verdict and not self._moved_at and not self._has_judged_the_end:
                    self._has_judged_the_end = True
                    self._judge(self._snapshot, is_ending=True)

    @property
    def hung_s(self) -> float:
        """For how long the job has hung. It is 0 while a rank works, or may still go on."""
        now = time.monotonic()
        if self._hung_since is None or self._moved_at or now - self._hang_seen_at > _RECENT_S:
            return 0
        self.last_hung_s = now - self._hung_since
        return self.last_hung_s

    @property
    def has_stopped_a_launch(self) -> bool:
        """Whether --stop-if-hung has ended a launcher that the script called."""
        return any(map(stored.was_stopped, launch_folders(self._folder)))

    @property
    def was_stopped_elsewhere(self) -> bool:
        """Our ranks fail when another host's wrapper ends its own. That can be before we have a verdict."""
        return self._others.have_stopped_the_job()

    def take_a_last_look(self, is_hurried: Callable[[], bool], is_hung: bool = False) -> None:
        """Before the job is ended. It waits only if the job stands still, and its ranks have not been seen."""
        deadline = time.monotonic() + _LAST_LOOK_S
        while self._stands_still and not self._snapshot and time.monotonic() < deadline and not is_hurried():
            time.sleep(_POLL_S / 2)
        self._is_over, self._was_stopped = True, is_hung
        if is_hung and self._record:  # the other hosts' wrappers must see it before their ranks fail
            with contextlib.suppress(OSError):
                stored.write_hang(self._folder, replace(self._record, was_stopped=True))

    def resume(self) -> None:
        """The job has outlived a signal."""
        self._is_over = self._has_judged_the_end = False

    def close(self, has_succeeded: bool) -> None:
        """After `run` has returned."""
        self.channel.close()
        snapshot = self._snapshot or self._before_a_failure
        if snapshot and not self._verdict and not has_succeeded:  # its library's own timeout may have ended it
            self._judge(snapshot, is_ending=True)
        if has_succeeded or not self._record:
            (self._folder / stored.HANG).unlink(missing_ok=True)
        elif self._was_stopped:
            stored.write_hang(self._folder, replace(self._record, was_stopped=True))

    @property
    def _stands_still(self) -> bool:
        return self.ranks_answer and self.motion.quiet_s >= max(_QUIET_S, _QUIET_STEPS * self.motion.usual_s)

    def _note_output(self) -> None:
        size = (self._folder / LOG).stat().st_size
        if size != self._log_bytes:
            self._log_bytes, self._printed_at = size, time.monotonic()

    def _follow(self) -> None:
        now, quiet_s = time.monotonic(), self.motion.quiet_s
        if not self.ranks_answer and not self.motion.has_counters:
            return  # samplers that have gone do not show that the job went on
        if quiet_s < self._quiet_s - _QUIET_S / 2 and self._snapshot and not self._moved_at:
            self._moved_at = now
        if self._moved_at:
            self._after_motion(now - self._moved_at)
            return
        self._quiet_s = quiet_s
        if not self._stands_still and not self._others_stand_still():
            self._moved_at = now if self._snapshot and self.ranks_answer else 0
            return
        seconds = int(min(max(_SHORTEST_ASK_S, quiet_s), _LONGEST_ASK_S))
        if now >= self._asked_until - _QUIET_S and self.channel.ask(seconds):
            self._asked_until = now + seconds
        if now >= self._next_judging and (own := self._own_snapshot()):
            began_s = time.thread_time()
            self._examine(own)
            cost_s = time.thread_time() - began_s
            self._next_judging = now + min(max(_JUDGING_EVERY_S, cost_s / _CPU_SHARE), _SLOWEST_JUDGING_S)

    def _after_motion(self, since_s: float) -> None:
        if since_s < _GOING_ON_S:
            return
        has_failed = self._have_ranks_ended(self._own_snapshot()) or len(self._raised) > self._raised_before
        if not has_failed or not self._verdict or since_s > _FAILING_S:
            self._before_a_failure = self._snapshot if has_failed and not self._verdict else None
            self._withdraw()

    def _own_snapshot(self) -> Snapshot | None:
        """None until every host that speaks has reported."""
        reports = self.channel.reports()
        if not reports or not all(reports):
            return None
        return self._snapshot_of([report for report in reports if report])

    def _snapshot_of(self, reports: list[Report]) -> Snapshot:
        snapshot, motion = self.channel.snapshot(reports), self.motion
        ras = self._libraries.of_ras(next(filter(None, (report.ras for report in reports)), ""))
        return replace(
            snapshot,
            absences=ras.absences,
            remarks=ras.remarks,
            quiet_s=round(motion.quiet_s, 1),
            usual_s=round(motion.usual_s, 1),
            has_steps=motion.has_steps,
            has_output=time.monotonic() - self._printed_at < _OUTPUT_S,
            network_bytes_per_s=round(motion.network_bytes_per_s),
            earlier_pauses=list(self._pauses),
        )

    def _others_stand_still(self) -> bool:
        """Without counters, a rank that spins shows no standstill by itself."""
        return (
            self.ranks_answer
            and not self.motion.has_counters
            and any((other.quiet_s or 0) >= _QUIET_S for other in self._others.snapshots())
        )

    def _examine(self, own: Snapshot) -> None:
        if _count_ended(own) and self.was_stopped_elsewhere:  # their end is that wrapper's doing, and no cause
            self.has_seen_a_stop = True
            return
        others = [other for other in self._others.snapshots() if other.quiet_s is None or other.quiet_s >= _QUIET_S]
        if not self._stands_still:
            own = replace(own, quiet_s=max((other.quiet_s or 0 for other in others), default=0))
        if self._others and time.monotonic() - self._shared_at > _SHARING_EVERY_S:
            self._shared_at = time.monotonic()
            self._store_own(own if self._stands_still else replace(own, quiet_s=None))  # or two would keep it up
        if self._others and not others and (own.quiet_s or 0) < _WAITING_FOR_OTHERS_S:
            self._snapshot = self._snapshot if self._have_ranks_ended(own) else own
            return
        whole = joined([own, *others]) if others else own
        if self._is_over:  # a signal has come meanwhile
            return
        if self._verdict and self._have_ranks_ended(whole):
            self._hang_seen_at = time.monotonic()
            return
        if not self._have_ranks_ended(whole):
            self._snapshot, self._raised_before = whole, len(self._raised)
        is_the_first = self._verdict is None
        verdict = self._judge(whole)
        if not verdict or not verdict.is_hung:
            self._hung_since = None
        elif self._hung_since is None:  # an earlier pause is no part of the hang
            self._hung_since = time.monotonic() - ((verdict.waited_s or 0) if is_the_first else 0)
        self._hang_seen_at = time.monotonic()

    def _have_ranks_ended(self, snapshot: Snapshot | None) -> bool:
        """Since the standstill began. Their end then follows from the hang, and is not its cause."""
        return bool(snapshot and self._snapshot and _count_ended(snapshot) > _count_ended(self._snapshot))

    def _judge(self, snapshot: Snapshot, is_ending: bool = False) -> Verdict | None:
        from ...diagnosis.hangs.verdict import judge  # only now, to keep these out of the time before a job starts
        from ...diagnosis.hangs.words import hang_fault
        from ...diagnosis.wording import word

        verdict = judge(snapshot, is_ending)
        if verdict and not verdict.culprits and (absences := self._libraries.of_the_timeline(snapshot)):
            snapshot = replace(snapshot, absences=[*snapshot.absences, *absences])
            verdict = judge(snapshot, is_ending)
        if verdict is None:
            return None
        self._snapshot, self._verdict = snapshot, verdict
        finding, before = word(hang_fault(verdict)), self._record
        is_the_same = before and before.verdict and before.verdict.identity == finding.identity
        if not (before and is_the_same and time.time() - before.time < _STORING_EVERY_S):
            self._record = SnapshotRecord(
                time=time.time(), verdict=finding, packed=stored.pack(snapshot), was_stopped=self._was_stopped
            )
            stored.write_hang(self._folder, self._record)
        return verdict

    def _withdraw(self) -> None:
        verdict, seconds = self._verdict, round(self._quiet_s)
        self._snapshot = self._verdict = self._record = self._hung_since = None
        self._moved_at = self._quiet_s = self.last_hung_s = 0
        self._libraries.forget()
        (self._folder / LIVE / RANKS).unlink(missing_ok=True)
        if verdict:
            places = filter(None, (doing.place for doing in verdict.doings.values()))
            new = {EarlierPause(place.file, place.function, seconds) for place in places}
            self._pauses = [*self._pauses, *new][-_MOST_PAUSES:]
            stored.write_hang(self._folder, SnapshotRecord(time=time.time(), went_on_after_s=seconds))

    def _answer_asks(self) -> None:
        if new := stored.take_asks(self._folder):
            self._waiting_asks += new
            self._their_ask = None, time.monotonic()
        if not self._waiting_asks:
            return
        name, since = self._their_ask
        if name is None and (name := self.channel.ask(max(int(self._asked_until - since), int(_ANSWER_S)))):
            self._their_ask = name, since
        reports = self.channel.reports()
        is_answered = bool(reports) and all(report and report.ask == name and _is_whole(report) for report in reports)
        if is_answered or time.monotonic() - since > _ANSWER_S:
            self._answered_asks, self._waiting_asks = [*self._answered_asks, *self._waiting_asks][-100:], []
            self._store_own(self._snapshot_of([report for report in reports if report]))

    def _store_own(self, snapshot: Snapshot) -> None:
        record = SnapshotRecord(time=time.time(), asks=self._answered_asks, packed=stored.pack(snapshot))
        stored.write_ranks(self._folder, record)


def _count_ended(snapshot: Snapshot) -> int:
    return sum(state.process is not None and state.process.state == "ended" for state in snapshot.ranks)


def _is_whole(report: Report) -> bool:
    """A rank that holds the GIL gives its stack only after some seconds."""
    processes = [state.process for state in report.snapshot.ranks if state.process]
    has_all_stacks = all(process.stacks or process.state in ("stopped", "ended") for process in processes)
    return report.readings >= (2 if has_all_stacks else 6) or all(process.state == "ended" for process in processes)
