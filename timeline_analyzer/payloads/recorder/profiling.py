"""Decides when the profiler starts, when it pauses, and whether its trace is written."""

from __future__ import annotations

import contextlib
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .asks import Asks
from .gpu import Gpu
from .groups import GroupThreads
from .memory import Budget, give_back_free_memory
from .step_log import StepLog
from .watchdog import Watchdog
from .window import Window, can_be_ended_safely

# The window ends early after this long, if it has this many steps.
_LONG_WINDOW_S, _FEWEST_STEPS = 20, 4
# It also ends once no step has ended for as long as this many would take.
_PATIENT_STEPS = 3
# The job's own use of memory is watched for this many steps before the window.
_WATCHED_STEPS = 2
# A paused window waits this many steps for its open work.
_MOST_TRIES = 8
# When it must end now, it waits this long.
_LAST_WAIT_S = 1.0

OWN_PROFILER = "the script has its own profiler. Give its traces to `analyze`"
UNKNOWN_RELEASE = "the recorder does not know this release of PyTorch"
_OPEN_WORK = (
    "A rank's trace was dropped, because a transfer that began in the profiled steps was still open, or the job kept "
    "its handle. Writing the trace then could have corrupted the job's tensors."
)
_TOO_LARGE = (
    "A rank's trace was dropped, because writing it could have taken more than {budget} MB. Its steps have too many "
    "operators, or the job's own memory grew meanwhile. If the hosts have room, raise --profile-memory."
)
_CANNOT_WRITE = (
    "A rank's trace was dropped, because the script started its own profiler on another thread or in the backward pass."
)
_TOO_LATE = "A rank was not profiled, because the steps were over before it could begin."
_AFTER_OPEN_WORK = "work that began under an earlier profile may still be open"
_CUT_SHORT = (
    "A rank's profiler stopped early, to stay within {budget} MB. If the hosts have room, raise --profile-memory."
)


class Profiling:
    """`safely` runs an action so that its errors never reach the job."""

    def __init__(
        self, torch: Any, order: dict[str, Any], asks: Asks, safely: Callable[[Callable[[], None]], None]
    ) -> None:
        self._torch, self._asks, self._safely = torch, asks, safely
        # Steps are counted from 0.
        self._first, self._stop = order["first"] or 0, order["stop"] or 0
        self._trace_ending = ".json"
        self._waiting: list[tuple[int, int, str]] = []  # the same of further windows
        self._budget_bytes, self._least_patience_s = order["budget_bytes"], order["patience_s"]
        self.gpu, self.groups = Gpu(torch), GroupThreads()
        self.obstacle: str | None = None
        self.is_switching = False
        self.step_state = "plain"
        self._log: StepLog | None = None
        self._budget: Budget | None = None
        self._watchdog: Watchdog | None = None
        self._earlier_watchdogs: list[Watchdog] = []  # a call of theirs may still be queued
        self._window: Window | None = None
        self._opened = 0.0
        self._patience_s = self._least_patience_s
        self._deadline = 0.0
        self._is_over_budget = False
        self._tries = 0

    @property
    def is_on(self) -> bool:
        return self._window is not None

    def after_step(self, log: StepLog, number: int, seconds: float, optimizer: Any) -> None:
        self._log = log
        self._patience_s = max(self._least_patience_s, _PATIENT_STEPS * seconds)
        self._deadline = time.monotonic() + self._patience_s
        self.step_state = "profiled" if self._window else "plain"
        if self._window:
            self._continue(self._window, number)
        elif self._first - _WATCHED_STEPS <= number <= self._first:
            self._prepare(log, number, optimizer)
        else:
            if asked := self._asks.new_window():
                self._waiting.append((*asked, f".from-{asked[0]}.json"))
            if self._waiting:
                self._take_the_next_window(number)

    def _take_the_next_window(self, number: int) -> None:
        """A rank that hears of an ask late profiles what is left of its steps."""
        if self._first > number:  # the present one has not begun, and may come later than the new one
            self._waiting.append((self._first, self._stop, self._trace_ending))
        self._waiting.sort()
        first, stop, ending = self._waiting.pop(0)
        first = max(first, number + 1 + _WATCHED_STEPS)
        if first + 2 > stop:
            self._first = 0
            self._report(_TOO_LATE)
            return
        self._stop_watching()
        self._earlier_watchdogs += [self._watchdog] if self._watchdog else []
        self._first, self._stop, self._trace_ending = first, stop, ending
        self._budget, self._watchdog, self._is_over_budget, self._tries = None, None, False, 0

    def after_transfer(self, _work: Any, kind: str, group: Any, peer: int | None, tag: int) -> None:
        if self._window:
            self._window.mark_transfer(kind, group.group_name, peer, tag)

    def end_now(self) -> None:
        """At the job's exit, and before another profiler starts. Both would crash with ours on."""
        window = self._window
        if window is None:
            self._stop_watching()
        elif self._can_switch() and not window.is_stopped:
            self._pause_in_mid_step(window)
            deadline = time.monotonic() + _LAST_WAIT_S
            while (window.has_open_work() or not self.gpu.has_caught_up()) and time.monotonic() < deadline:
                time.sleep(0.01)
            self._end(window, self._why_not_write(window))
        else:
            if not window.is_stopped:
                self._report(_CANNOT_WRITE)
            self.abandon()

    def abandon(self) -> None:
        """On another thread, or in the backward pass, the main thread keeps the profiler's state until its turn."""
        if self._window:
            with self._switching():
                self._window.abandon()
            self._deadline = 0
            if self._can_switch():
                self._window = None
        if self._window is None:
            self._stop_watching()

    def _prepare(self, log: StepLog, number: int, optimizer: Any) -> None:
        if reason := self._why_not_profile(log):
            if number == self._first:
                self._stop_watching()
                self._report(f"No step was profiled, because {reason}.")
            return
        if self._budget is None:
            self._budget = Budget(self._budget_bytes)
            self._watchdog = Watchdog(self._is_due, lambda: self._safely(self._act_in_mid_step))
        if number == self._first:
            self.gpu.follow(optimizer)
            with self._switching():
                self._window = Window(self._torch, log, self.gpu, self._safely)
            self._budget.begin()
            self._opened = time.monotonic()
            self._deadline = self._opened + self._patience_s
            self._window.mark(number)

    def _why_not_profile(self, log: StepLog) -> str | None:
        torch = self._torch
        if not log.is_distributed:
            return "the job does not use torch.distributed"
        if not torch.profiler.kineto_available():
            return "this build of PyTorch lacks Kineto, its profiler's library"
        if torch.autograd._profiler_enabled() or "KINETO_USE_DAEMON" in os.environ:
            return OWN_PROFILER
        if threading.current_thread() is not threading.main_thread():
            return "the optimizer does not run on the main thread, and only there can the profiler's memory be bounded"
        if not self._can_switch():
            return "the optimizer runs inside the backward pass"
        if not can_be_ended_safely(torch):
            return UNKNOWN_RELEASE
        return self.obstacle or self.gpu.why_not_profile()

    def _can_switch(self) -> bool:
        """The backward pass works on a copy of the thread's state, and a change to that copy would not last."""
        is_main = threading.current_thread() is threading.main_thread()
        return is_main and self._torch._C._current_graph_task_id() == -1 and not self.gpu.is_capturing()

    def _continue(self, window: Window, number: int) -> None:
        assert self._budget
        if not window.is_paused:
            window.mark(number)
        if not self._can_switch():
            return
        if window.is_paused:
            self._budget.measure_again()
        else:
            self._budget.measure(is_step_end=True)
            steps = number - self._first
            is_long = time.monotonic() - self._opened > _LONG_WINDOW_S and steps >= _FEWEST_STEPS
            is_complete = number >= self._stop or is_long
            self._is_over_budget = not is_complete and not self._budget.has_room_for_a_step(steps)
            if is_complete or self._is_over_budget:
                window.pause()
        if window.is_paused or window.is_stopped:
            self._try_to_end(window)

    def _is_due(self) -> bool:
        """It runs on the watchdog's thread."""
        window, budget = self._window, self._budget
        is_overdue = time.monotonic() > self._deadline
        if not budget or self.is_switching or (window is None and is_overdue):  # its first step may never come
            return False
        is_recording = window is None or not window.is_paused
        if is_recording and budget.sample():
            self._is_over_budget = True
            return True
        return is_overdue

    def _act_in_mid_step(self) -> None:
        """The budget is used up, or steps have stopped coming, as when validation begins."""
        window = self._window
        if window is None or not self._can_switch():
            return
        is_overdue = time.monotonic() > self._deadline
        if is_overdue or self._is_over_budget:
            self._pause_in_mid_step(window)
        if is_overdue:
            self._deadline = time.monotonic() + self._patience_s
            self._try_to_end(window)

    def _pause_in_mid_step(self, window: Window) -> None:
        assert self._budget
        if not window.is_paused:
            window.pause()
            self._budget.measure(is_step_end=False)
            self.step_state = "disturbed"

    def _try_to_end(self, window: Window) -> None:
        self.step_state = "disturbed"
        if window.is_stopped:
            self.abandon()
            return
        self._tries += 1
        problem = self._why_not_write(window)
        is_ready = problem is None and self.gpu.has_caught_up()
        if is_ready or self._tries >= _MOST_TRIES:
            with self.gpu.detaching():
                self._end(window, problem)

    def _why_not_write(self, window: Window) -> str | None:
        assert self._budget
        if window.has_open_work():
            return _OPEN_WORK
        return None if self._budget.allows_writing() else _TOO_LARGE

    def _end(self, window: Window, problem: str | None) -> None:
        with self._switching():
            if problem:
                window.abandon()
            else:
                window.write(self.groups.group_of_thread, self._trace_ending)
            self._window = None
            give_back_free_memory()
        self._stop_watching()
        if window.has_open_work():
            self.obstacle = _AFTER_OPEN_WORK
        if problem or self._is_over_budget:
            self._report((problem or _CUT_SHORT).format(budget=self._budget_bytes // 10**6))

    def end_threads(self) -> None:
        for watchdog in filter(None, [*self._earlier_watchdogs, self._watchdog]):
            watchdog.end()

    def _stop_watching(self) -> None:
        if self._watchdog:
            self._watchdog.stop()

    def _report(self, problem: str) -> None:
        if self._log:
            self._log.write("problem", text=problem)

    @contextlib.contextmanager
    def _switching(self) -> Iterator[None]:
        """Around the profiler's start and its end. A job may have turned warnings into errors."""
        began = time.perf_counter()
        self.is_switching = True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self.is_switching = False
            self.step_state = "disturbed"
        if self._log:
            self._log.write("pause", seconds=time.perf_counter() - began)
