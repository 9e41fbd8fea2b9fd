"""Runs JAX's profiler for a few steps. A thread ends it when it takes too long or too much memory."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from .asks import Asks
from .gpu import OTHER_TOOL, is_under_another_tool
from .step_log import StepLog

# The window ends early after this long, if it has this many steps.
_LONG_WINDOW_S, _FEWEST_STEPS = 20, 4
# Writing a profile takes up to this many times the memory of its events.
_WRITING_FACTOR = 4
_POLL_S = 0.05
_ENDING = ".xplane.pb"
_OWN_PROFILER = "the script has its own profiler. Give its files to `analyze`"
_CUT_SHORT = "A rank's profiler stopped early, to stay within {} MB. If the hosts have room, raise --profile-memory."


class JaxWindow:
    def __init__(self, jax: Any, order: dict[str, Any], asks: Asks) -> None:
        self._jax, self._order, self._asks = jax, order, asks
        self._first, self._stop, self._ending = order["first"] or 0, order["stop"] or 0, _ENDING
        self._obstacle = OTHER_TOOL if is_under_another_tool() else None
        self._lock, self._has_ended = threading.RLock(), threading.Event()
        self._session: Any = None
        self._log: StepLog | None = None
        self._state = "plain"
        self._opened = self._deadline = 0.0

    def give_way_to_other_profilers(self) -> None:
        """Only one profiler can run. So ours stops, for good, before another one starts."""

        def after_ours(start: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(start)
            def start_theirs(*arguments: Any, **options: Any) -> Any:
                self._obstacle = _OWN_PROFILER
                with contextlib.suppress(Exception):
                    self.end()
                return start(*arguments, **options)

            return start_theirs

        for module in (self._jax.profiler, self._jax._src.profiler):
            for name in ("start_trace", "start_server"):
                setattr(module, name, after_ours(getattr(module, name)))

    def take_state(self) -> str:
        """Of the steps since the last call."""
        state, self._state = self._state, "profiled" if self._session else "plain"
        return state

    def after_step(self, log: StepLog, launched: int, finished: int) -> None:
        now = time.monotonic()
        if self._session:
            self._deadline = now + self._order["patience_s"]
            self._mark(launched)
            is_long = now - self._opened > _LONG_WINDOW_S and finished - self._first >= _FEWEST_STEPS
            if finished >= self._stop or is_long:
                self.end()
        elif self._first and self._first <= finished + 1 and launched >= self._first:
            self._open(log, launched, finished)
        elif self._order["may_profile"] and not self._first and (asked := self._asks.new_window()):
            (self._first, self._stop), self._ending = asked, f".from-{asked[0]}{_ENDING}"

    def begin_anew(self) -> None:
        """Another function is followed. What was profiled so far were no steps."""
        self.end(is_wanted=False)
        if self._log:
            with contextlib.suppress(OSError):
                os.remove(self._log.stem + _ENDING)
        self._first, self._stop, self._ending = self._order["first"] or 0, self._order["stop"] or 0, _ENDING

    def end(self, is_wanted: bool = True) -> None:
        """It is safe on any thread."""
        with self._lock:
            if self._session is None or self._log is None:
                return
            began, session, log = time.perf_counter(), self._session, self._log
            self._state, self._first, self._session = "disturbed", 0, None
            self._has_ended.set()
            profile = session.stop()
            if is_wanted:
                with open(log.stem + ".part", "wb") as file:
                    file.write(profile)
                os.replace(file.name, log.stem + self._ending)
            self._state = "disturbed"
            log.write("pause", seconds=time.perf_counter() - began)

    def forget(self) -> None:
        """In a forked child. Freeing the session there could wait for a thread that the child lacks."""
        self._kept, self._session, self._lock = self._session, None, threading.RLock()

    def _open(self, log: StepLog, launched: int, finished: int) -> None:
        obstacle = _OWN_PROFILER if self._jax.config.values.get("jax_enable_pgle") else self._obstacle
        if obstacle:
            self._first = 0
            log.write("problem", text=f"No step was profiled, because {obstacle}.")
            return
        began, options = time.perf_counter(), self._jax.profiler.ProfileOptions()
        options.python_tracer_level = 0
        # A device that is behind its host reaches these steps late, and the window still gets as many.
        self._first, self._stop = finished, finished + 1 + self._stop - self._first
        self._log, self._state, self._has_ended = log, "disturbed", threading.Event()
        self._session = self._jax._src.lib._profiler.ProfilerSession(options)
        self._opened = time.monotonic()
        self._deadline = self._opened + self._order["patience_s"]
        self._mark(launched)
        threading.Thread(target=self._watch, args=(log, self._has_ended), daemon=True, name="hvd-timeline").start()
        log.write("pause", seconds=time.perf_counter() - began)

    def _mark(self, number: int) -> None:
        with self._jax.profiler.StepTraceAnnotation("hvd-timeline step", step_num=number):
            pass

    def _watch(self, log: StepLog, has_ended: threading.Event) -> None:
        with contextlib.suppress(Exception):
            limit_bytes = _resident_bytes() + self._order["budget_bytes"] / _WRITING_FACTOR
            while not has_ended.wait(_POLL_S):
                is_too_large = _resident_bytes() > limit_bytes
                if is_too_large or time.monotonic() > self._deadline:
                    self.end()
                if is_too_large:
                    log.write("problem", text=_CUT_SHORT.format(self._order["budget_bytes"] // 10**6))


def _resident_bytes() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
