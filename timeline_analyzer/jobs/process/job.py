"""The launcher's process: it is started, given the wrapper's signals, and watched until it ends."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...store.run import Outcome
from ..hangs.examination import Examination
from ..planning.plan import Plan
from ..remote.ownership import MARKER, SCRIPT_MARKER
from .orders import ENDING, PAUSING, Orders
from .relay import JobLog, Relay

if TYPE_CHECKING:
    import psutil

TIMEOUT_EXIT_CODE = 124
# Open MPI 4 takes up to 4 s to end its ranks after one signal.
_LAUNCHER_GRACE_S = 8.0
# A script's launchers must then still be filed.
_FILING_OF_LAUNCHES_S = 90.0
# A job that still runs this long after a signal has dealt with it, and is examined again.
_OUTLIVING_S = 60.0
# Wrappers on several hosts reach the limit of --stop-if-hung within this time of each other.
_OTHER_WRAPPERS_S = 5.0
_POLL_S, _READING_LAUNCHES_S = 0.05, 1.0
_PR_SET_PDEATHSIG = 1
# A terminal sends these to a whole process group.
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, *PAUSING)


def _set_up_the_child() -> None:
    os.setpgid(0, 0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


class Job:
    """If it is a script, the launchers that it has started belong to it, also after its own end."""

    def __init__(self, plan: Plan, environment: dict[str, str], log: JobLog) -> None:
        self._plan, self._started = plan, time.monotonic()
        self.stopped_at: float | None = None  # when it was first asked to end
        self._is_hung, self._launches_read_at = False, 0.0
        (out, job_out), (err, job_err) = os.pipe(), os.pipe()
        try:
            self._process = subprocess.Popen(
                plan.command.argv,
                env=environment | {MARKER: plan.record.id},
                stdout=job_out,
                stderr=job_err,
                preexec_fn=_set_up_the_child,
            )
        finally:
            os.close(job_out)
            os.close(job_err)
        self.relays = [
            Relay(source, log, terminal if plan.attached else None, plan.hidden, self._reader_has_gone)
            for source, terminal in ((out, 1), (err, 2))
        ]
        for relay in self.relays:
            relay.start()

    @property
    def is_late(self) -> bool:
        return self._plan.timeout_s is not None and time.monotonic() - self._started > self._plan.timeout_s

    def watch(self, orders: Orders, examination: Examination) -> Outcome:
        """After one signal, a job takes as long to end as it would without us. A second signal ends it."""
        unheard_by_launches: list[int] = []
        has_looked, looked_at = False, 0.0
        while self._is_running():
            orders.wait(_POLL_S)
            reason = self._reason_to_end(orders) or self._ended_for_a_hang(examination)
            self.stopped_at = (self.stopped_at or time.monotonic()) if reason or orders.endings() else None
            if (reason or orders.endings()) and not has_looked:
                has_looked, looked_at = True, time.monotonic()
                examination.take_a_last_look(lambda: _has_a_second_signal(orders), self._is_hung)
            elif has_looked and time.monotonic() - looked_at > _OUTLIVING_S:
                examination.resume()
            if reason:
                self._end(orders)
                return reason
            for number in orders.to_hand_on():
                self._send(number)
                if number in ENDING and number not in _FROM_THE_KEYBOARD:
                    unheard_by_launches.append(number)
            while unheard_by_launches and self._process.poll() is not None:
                self._send_to_launches(unheard_by_launches.pop())
        orders.wait(0)
        # With a wrapper on each host, the first one to end its ranks makes the others fail.
        has_failed = self._process.returncode != 0 and not orders.endings()
        of_the_hang = self._ended_for_a_hang(examination, has_ended=True) if has_failed or self._plan.script else None
        return of_the_hang or self._outcome(orders.endings())

    def _ended_for_a_hang(self, examination: Examination, has_ended: bool = False) -> Outcome | None:
        limit_s, now = self._plan.stop_if_hung_s, time.monotonic()
        if limit_s is None:
            return None
        has_failed = has_ended and self._process.returncode != 0
        if examination.has_seen_a_stop or (has_failed and examination.was_stopped_elsewhere):
            self._is_hung = True
        elif self._plan.script and (has_ended or now - self._launches_read_at > _READING_LAUNCHES_S):
            self._launches_read_at, self._is_hung = now, examination.has_stopped_a_launch
        hung_s = (
            examination.last_hung_s + _OTHER_WRAPPERS_S if has_ended and examination.last_hung_s else examination.hung_s
        )
        self._is_hung = self._is_hung or hung_s >= limit_s
        reason = f"the job was ended after it had hung for {limit_s:g} s"
        return Outcome(status="timeout", exit_code=TIMEOUT_EXIT_CODE, reason=reason) if self._is_hung else None

    def _reason_to_end(self, orders: Orders) -> Outcome | None:
        endings = orders.endings()
        if orders.wrapper_died:
            reason = "the wrapper was killed, so the job was ended"
            return Outcome(status="wrapper-killed", exit_code=128 + signal.SIGKILL, reason=reason)
        if len(endings) > (1 if self._plan.attached else 0):  # a sweep's trial has nothing to save
            return _interrupted(endings[0])
        if self.is_late:
            reason = f"the job was ended after {self._plan.timeout_s:g} s"
            return Outcome(status="timeout", exit_code=TIMEOUT_EXIT_CODE, reason=reason)
        return None

    def _outcome(self, endings: list[int]) -> Outcome:
        code = self._process.returncode
        if endings and code == 0:
            reason = f"the job got {signal.Signals(endings[0]).name}, and exited with status 0"
            return Outcome(status="interrupted", exit_code=0, reason=reason)
        if endings:
            return _interrupted(endings[0])
        if code < 0:
            return Outcome(status="exited", exit_code=128 - code, reason=f"signal {-code} killed the launcher")
        return Outcome(status="exited", exit_code=code, reason=f"the job exited with status {code}")

    def _end(self, orders: Orders) -> None:
        since = time.monotonic()

        def wait(limit_s: float, is_over: Callable[[], bool]) -> None:
            deadline = time.monotonic() + limit_s
            while not is_over() and time.monotonic() < deadline and not orders.endings(since):
                orders.wait(_POLL_S)

        self._send(signal.SIGCONT)
        self._send(signal.SIGTERM)
        self._send_to_launches(signal.SIGTERM)
        wait(_LAUNCHER_GRACE_S, lambda: not self._is_running())
        self._process.kill()
        self._send_to_launches(signal.SIGTERM)
        wait(_FILING_OF_LAUNCHES_S, lambda: not self._launches())

    def _is_running(self) -> bool:
        return self._process.poll() is None or bool(self._launches())

    def _send(self, number: int) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(OSError):
                (os.killpg if number in _FROM_THE_KEYBOARD else os.kill)(self._process.pid, number)
        elif number not in ENDING or number in _FROM_THE_KEYBOARD:
            self._send_to_launches(number)

    def _launches(self) -> list[psutil.Process]:
        """The wrappers of a script's launchers, and their supervisors."""
        if self._plan.script is None:
            return []
        from ..remote.ending import marked_processes

        return marked_processes(self._plan.record.id, SCRIPT_MARKER)

    def _send_to_launches(self, number: int) -> None:
        launches = self._launches()
        pids = {process.pid for process in launches}
        for process in launches:
            with contextlib.suppress(Exception):  # it has just ended
                if process.ppid() not in pids:  # a wrapper tells its supervisor itself
                    process.send_signal(number)

    def _reader_has_gone(self) -> None:
        """Without us, the launcher's own write would have raised this."""
        self._send(signal.SIGPIPE)


def _has_a_second_signal(orders: Orders) -> bool:
    orders.wait(0)
    return len(orders.endings()) > 1


def _interrupted(number: int) -> Outcome:
    reason = f"the job was ended on {signal.Signals(number).name}"
    return Outcome(status="interrupted", exit_code=128 + number, reason=reason)
