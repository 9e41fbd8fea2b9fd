"""Counts a JAX job's steps. It leaves every function that jax.jit returns as it is, and never waits for a device.

A step is a call of the jitted function that returns most arrays: a training step returns all weights.
JAX returns before its device has finished. So a step is logged only once one of its results is ready.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from .asks import Asks
from .jax_window import JaxWindow
from .step_log import StepLog

# A function with fewer calls than this is not known to be a step.
_FEWEST_STEPS = 2
# After this many steps, another function must be called in a row to take the place of the one that is followed.
_SETTLED_STEPS = 20
# A compilation of less than this share of its step hardly changes that step.
_LONG_SHARE = 0.1
# JAX queues at most 32 programs for a device.
_MOST_UNFINISHED = 32
# We keep no larger result alive.
_SMALL_BYTES = 1 << 16
_MOST_FUNCTIONS = 1000
_COMPILING = "/jax/core/compile/"


class JaxRecorder:
    def __init__(self, jax: Any, folder: str) -> None:
        self._jax, self._folder = jax, folder
        with open(os.path.join(folder, "order.json")) as file:
            order = json.load(file)
        self._window = JaxWindow(jax, order, Asks(folder))
        self._log: StepLog | None = None
        self._is_off = False
        self._arrays_of: dict[str, int] = {}  # how many each function returns
        self._followed = ""
        self._other_calls: Counter[str] = Counter()  # since its last call
        self._steps = 0
        self._unfinished: deque[Callable[[], Any]] = deque()  # each gives a result of its step, or None
        self._logged_at = 0.0
        self._compiling: list[tuple[float, float, str]] = []  # the begin, end and function, since the last logged step

    def install(self) -> None:
        """JAX calls a hook after each call that takes its fast path. A call that compiles takes the slow one."""
        inner = self._jax._src
        hook, run_slowly = inner.api._post_hook_state, inner.pjit._run_python_pjit

        @functools.wraps(run_slowly)
        def run_and_count(*arguments: Any, **options: Any) -> Any:
            results = run_slowly(*arguments, **options)
            self._safely(lambda: self._after_call(arguments[2], results[0]))
            return results

        for hidden in (inner.source_info_util, inner.traceback_util):  # from the job's HLO, and from its tracebacks
            hidden.register_exclusion(os.path.dirname(__file__))
        self._window.give_way_to_other_profilers()
        self._jax.monitoring.register_event_duration_secs_listener(self._after_compiling)
        inner.pjit._run_python_pjit = run_and_count
        if hook.get_global() is None:  # jax_debug_nans needs it
            hook.set_global(lambda function, _, __, result: self._safely(lambda: self._after_call(function, result)))
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._leave_the_child_alone)

    def count_steps(self) -> int:
        return self._steps

    def _safely(self, action: Callable[[], None]) -> None:
        if self._is_off or threading.current_thread() is not threading.main_thread():
            return
        try:
            action()
        except Exception as error:
            self._is_off = True
            with contextlib.suppress(Exception):
                self._window.end()
            with contextlib.suppress(Exception):
                if self._log:
                    self._log.write(
                        "problem", text=f"The recorder turned itself off after an error of its own: {error!r}."
                    )

    def _after_compiling(self, event: str, seconds: float, **details: Any) -> None:
        def note() -> None:
            now = time.perf_counter()
            while self._compiling and self._compiling[-1][0] >= now - seconds:  # a function is traced inside its caller
                self._compiling.pop()
            self._compiling.append((now - seconds, now, str(details.get("fun_name", ""))))

        if self._log and event.startswith(_COMPILING):
            self._safely(note)

    def _after_call(self, function: Any, result: Any) -> None:
        function = getattr(function, "_fun", function)
        while isinstance(function, functools.partial):
            function = function.func
        module = getattr(function, "__module__", None) or ""
        if module.partition(".")[0] == "jax" or not self._jax._src.core.trace_state_clean():
            return
        name = f"{module}.{getattr(function, '__qualname__', '')}"
        if name != self._followed and not self._is_a_better_step(name, result):
            return
        if name != self._followed:
            self._follow(name)
        self._other_calls.clear()
        if self._log:
            self._after_step(self._log, self._jax.tree_util.tree_leaves(result))

    def _is_a_better_step(self, name: str, result: Any) -> bool:
        """The function that makes the first weights returns as many arrays as a step, but it is called only once."""
        if name not in self._arrays_of and len(self._arrays_of) < _MOST_FUNCTIONS:
            self._arrays_of[name] = len(self._jax.tree_util.tree_leaves(result))
        if name not in self._arrays_of:
            return False
        self._other_calls[name] += 1
        more = self._arrays_of[name] - self._arrays_of.get(self._followed, 0)
        if self._steps < _FEWEST_STEPS:
            return more > 0 or self._other_calls[name] > 1
        return more > 0 and (self._steps < _SETTLED_STEPS or self._other_calls[name] > _SETTLED_STEPS)

    def _follow(self, name: str) -> None:
        """The log begins anew."""
        distributed = sys.modules.get("torch.distributed")
        if "horovod" in sys.modules or (distributed and distributed.is_available() and distributed.is_initialized()):
            self._is_off = True  # JAX is only a helper in that job
            return
        self._followed, self._steps = name, 0
        self._unfinished.clear()
        self._window.begin_anew()
        if self._log:
            self._log.close(0)
        rank, world = self._jax.process_index(), self._jax.process_count()
        backend = "nccl" if self._jax.default_backend() == "gpu" else "xla"
        self._log = StepLog(os.path.join(self._folder, "out"), rank, world, backend, None)
        self._log.write("libraries", names=["jax"])

    def _after_step(self, log: StepLog, leaves: list[Any]) -> None:
        self._steps += 1
        self._log_finished_steps(log, self._steps - 1)
        arrays = (leaf for leaf in leaves if type(leaf).__name__ == "ArrayImpl")  # a random key is none
        smallest = min(arrays, key=lambda leaf: leaf.nbytes, default=None)
        is_large = smallest is not None and smallest.nbytes > _SMALL_BYTES
        self._unfinished.append(weakref.ref(smallest) if is_large else lambda: smallest)
        self._window.after_step(log, self._steps, self._steps - len(self._unfinished))

    def _log_finished_steps(self, log: StepLog, launched: int) -> None:
        """Steps that are seen to end together share their time equally."""
        count = self._count_finished()
        for _ in range(count):
            self._unfinished.popleft()
        if not count and launched:
            return
        now, last = time.perf_counter(), launched - len(self._unfinished)
        seconds, state = (now - self._logged_at) / max(count, 1), self._window.take_state()
        compiling_s = sum(end - begin for begin, end, _ in self._compiling)
        if last and compiling_s:
            function = max(self._compiling, key=lambda entry: entry[1] - entry[0])[2]
            log.write("compiled", step=launched, seconds=compiling_s, function=function)
            state = "compiled" if compiling_s > _LONG_SHARE * seconds * count else state
        for later in reversed(range(min(count, last - 1))):  # the first step has no begin
            log.step(last - later, seconds, state, has_phases=False, ended=time.time() - later * seconds)
        self._logged_at, self._compiling = now, []

    def _count_finished(self) -> int:
        """A device runs its steps in order. A result that was dropped or donated tells nothing.

        But if the latest one is gone, the job donates them all. Then the calls themselves count.
        """
        for back, result_of in enumerate(reversed(self._unfinished)):
            result = result_of()
            is_gone = result is None or result.is_deleted()
            if (is_gone and not back) or (not is_gone and result.is_ready()):
                return len(self._unfinished) - back
        return max(len(self._unfinished) - _MOST_UNFINISHED, 0)

    def _leave_the_child_alone(self) -> None:
        self._is_off, self._log = True, None
        self._window.forget()

    def _finish(self) -> None:
        self._is_off = True
        with contextlib.suppress(Exception):
            self._window.end()
        with contextlib.suppress(Exception):
            if self._log and self._steps > 1:  # nothing shows when the last step ended
                self._log.step(self._steps, time.perf_counter() - self._logged_at, "unfinished", has_phases=False)
            if self._log:
                self._log.close(self._steps)
