"""Counts a PyTorch job's steps, and profiles a short window of them. It runs inside every rank.

It must never harm the job. So it makes no collective, prints nothing, and turns itself off after any error of its own.
It reads order.json beside it, and writes into out/ there. It needs Python 3.8 and the standard library.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import json
import os
import re
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
# The profiler keeps every event in memory. Its window closes early after this long, if it has this many steps.
_LONG_WINDOW_S, _FEWEST_STEPS = 20, 4
# It also closes once no step has ended for as long as this many would take.
_PATIENT_STEPS = 3
# From this many steps on, one line of the log stands for all steps of a few seconds.
_MOST_LINES, _LINE_S = 10_000, 2
# Another optimizer is followed once it has made this many updates, and the first one none.
_UPDATES_WITHOUT_THE_FIRST = 20
_OWN_PROFILER = "No step was profiled, because the script has its own profiler. Give its traces to `analyze`."


class StepLog:
    """One line of JSON for each step. `timeline/kineto/step_logs.py` reads it."""

    def __init__(self, torch: Any) -> None:
        distributed = torch.distributed
        self.is_distributed = distributed.is_available() and distributed.is_initialized()
        rank, world = (distributed.get_rank(), distributed.get_world_size()) if self.is_distributed else (0, 1)
        self.backend = str(distributed.get_backend()) if self.is_distributed else None
        self.host = socket.gethostname()
        # A job that is restarted has new processes, and may give its ranks other hosts.
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"rank-{rank}.{self.host}.{os.getpid()}")
        self.stem = os.path.join(FOLDER, "out", name)
        self._file = open(self.stem + ".steps", "ab", buffering=0)  # noqa: SIM115
        self._count, self._seconds, self._ended = 0, 0.0, 0.0
        version = str(torch.__version__)
        self.write(
            "header", rank=rank, world=world, host=self.host, backend=self.backend, torch=version, time=time.time()
        )

    def write(self, kind: str, **fields: Any) -> None:
        self._file.write(json.dumps({"is": kind, **fields}).encode() + b"\n")

    def step(self, number: int, seconds: float, state: str) -> None:
        if state != "plain":
            self.write("steps", last=number, count=1, seconds=seconds, state=state, time=time.time())
            return
        if seconds >= _LINE_S:  # a pause gets a line of its own
            self.flush(number - 1)
        self._count, self._seconds = self._count + 1, self._seconds + seconds
        self._ended = time.time()
        if number < _MOST_LINES or self._seconds >= _LINE_S:
            self.flush(number)

    def flush(self, number: int) -> None:
        if self._count:
            self.write("steps", last=number, count=self._count, seconds=self._seconds, state="plain", time=self._ended)
        self._count, self._seconds = 0, 0.0

    def close(self) -> None:
        self._file.close()


class Window:
    """The profiler while it is on. Only the thread that turned it on can turn it off."""

    def __init__(self, torch: Any, log: StepLog) -> None:
        self._torch, self._path = torch, log.stem + ".json"
        self.thread, self.opened, self.steps = threading.current_thread(), time.monotonic(), 0
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if torch.cuda.is_initialized() else [kinds.CPU]
        # Shapes make each event three times as costly. Only NCCL's events give their sizes without them.
        has_sizes = log.backend == "nccl" and torch.__version__ >= "2.3"
        self._profiler = torch.profiler.profile(activities=activities, record_shapes=not has_sizes)
        self._profiler.start()
        self._host = log.host

    def mark(self, number: int) -> None:
        with self._torch.autograd.profiler.record_function(f"hvd-timeline step#{number}"):
            pass

    def close(self, is_exit: bool) -> None:
        try:
            self._profiler.add_metadata("hvd_timeline_host", self._host)
        finally:
            if is_exit:  # stop() would wait for the GPU, which may be stuck in a collective with a dead rank
                self._torch.autograd._disable_profiler().save(self._path)
            else:
                self._profiler.stop()
                self._profiler.export_chrome_trace(self._path)


class Recorder:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        with open(os.path.join(FOLDER, "order.json")) as file:
            order = json.load(file)
        # Steps are counted from 0. With `first` None, none is profiled.
        self._first, self._stop, self._patience_s = order["first"], order["stop"], order["patience_s"]
        self._log: StepLog | None = None
        self._window: Window | None = None
        self._is_off = self._is_switching = False
        self._obstacle: str | None = None
        self._optimizer_id, self._other_updates, self._graph_nodes = 0, 0, -1
        self._steps, self._step_began, self._last_step_s, self._state = 0, 0.0, 0.0, "plain"

    def install(self) -> None:
        torch = self._torch
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling

        def after_update(optimizer: Any, *_: Any) -> None:
            if not is_compiling():  # torch.compile would trace this hook, and may refuse to compile it
                self._safely(self._count, optimizer)

        if self._first is not None:
            self._give_way_to_other_profilers()
        atexit.register(self._safely, self._finish)
        os.register_at_fork(after_in_child=self._leave_the_child_alone)
        register(after_update)

    def _safely(self, action: Callable[..., None], *arguments: Any) -> None:
        if self._is_off:
            return
        try:
            action(*arguments)
        except Exception as error:
            self._is_off = True
            problem = f"The recorder turned itself off after an error of its own: {error!r}."
            with contextlib.suppress(Exception):
                self._close_window()
            with contextlib.suppress(Exception):
                self._report(problem)

    def _report(self, problem: str) -> None:
        if self._log:
            self._log.write("problem", text=problem)

    def _count(self, optimizer: Any) -> None:
        ended = time.perf_counter()
        if not self._ends_a_step(optimizer):
            return
        if self._log is None:
            if "horovod.torch" in sys.modules and not self._torch.distributed.is_initialized():
                self._is_off = True
                return
            self._log = StepLog(self._torch)
        self._steps += 1
        if self._steps > 1:
            self._last_step_s = ended - self._step_began
            self._log.step(self._steps, self._last_step_s, self._state)
        self._state = "profiled" if self._window else "plain"
        if self._window:
            self._continue_window(self._window)
        elif self._steps == self._first:
            self._open_window(self._log)
        self._step_began = time.perf_counter()

    def _ends_a_step(self, optimizer: Any) -> bool:
        """A GAN's second optimizer ends none. Nor does ZeRO's update of a second group, with no pass in between."""
        counter = getattr(self._torch.autograd, "_get_sequence_nr", None)
        nodes = counter() if counter else self._graph_nodes + 1
        if nodes == self._graph_nodes:
            return False
        self._graph_nodes = nodes
        if self._optimizer_id not in (0, id(optimizer)) and self._other_updates < _UPDATES_WITHOUT_THE_FIRST:
            self._other_updates += 1
            return False
        self._optimizer_id, self._other_updates = id(optimizer), 0
        return True

    def _is_safe_to_switch(self) -> bool:
        torch = self._torch
        is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        return not is_capturing and torch._C._current_graph_task_id() == -1

    def _why_not_profile(self, log: StepLog) -> str | None:
        torch = self._torch
        if not log.is_distributed:
            return "No step was profiled, because the job does not use torch.distributed."
        if not torch.profiler.kineto_available():
            return "No step was profiled, because this build of PyTorch lacks Kineto, its profiler's library."
        if torch.autograd._profiler_enabled() or "KINETO_USE_DAEMON" in os.environ:
            return _OWN_PROFILER
        if not self._is_safe_to_switch():
            return "No step was profiled, because the optimizer runs inside the backward pass or a CUDA graph."
        return self._obstacle

    @contextlib.contextmanager
    def _switching(self) -> Iterator[None]:
        """Around the profiler's start and its end. A job may have turned warnings into errors."""
        began, self._is_switching = time.perf_counter(), True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                yield
        finally:
            self._is_switching, self._state = False, "disturbed"
        if self._log:
            self._log.write("pause", seconds=time.perf_counter() - began)

    def _open_window(self, log: StepLog) -> None:
        if problem := self._why_not_profile(log):
            self._report(problem)
            return
        with self._switching():
            self._window = Window(self._torch, log)
        self._window.mark(self._steps)
        if threading.current_thread() is threading.main_thread():
            self._start_watchdog(max(self._patience_s, _PATIENT_STEPS * self._last_step_s))

    def _continue_window(self, window: Window) -> None:
        window.mark(self._steps)
        window.steps += 1
        is_long = time.monotonic() - window.opened > _LONG_WINDOW_S and window.steps >= _FEWEST_STEPS
        if (self._steps >= self._stop or is_long) and self._is_safe_to_switch():
            self._close_window()

    def _close_window(self, is_exit: bool = False) -> None:
        window = self._window
        if window and window.thread is threading.current_thread():
            self._window = None
            with self._switching():
                window.close(is_exit)

    def _start_watchdog(self, patience_s: float) -> None:
        """Steps can stop coming, as when validation begins. The main thread is then asked to close the window."""

        def close_if_safe(_: Any) -> int:
            if self._window and not self._is_switching and self._is_safe_to_switch():
                self._safely(self._close_window)
            return 0

        def watch() -> None:
            steps = -1
            while self._window:
                if steps == self._steps:
                    ctypes.pythonapi.Py_AddPendingCall(self._callback, None)
                steps = self._steps
                time.sleep(patience_s)

        self._callback = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(close_if_safe)
        threading.Thread(target=watch, daemon=True).start()

    def _give_way_to_other_profilers(self) -> None:
        """Two profilers at once end in a segmentation fault. So ours stops, for good, before another one starts."""
        autograd = self._torch.autograd
        for owner, name in (
            (autograd.profiler.profile, "_prepare_trace"),
            (autograd.profiler.emit_nvtx, "__enter__"),
            (autograd.profiler.emit_itt, "__enter__"),
            (autograd.profiler_legacy.profile, "__enter__"),
        ):
            if hasattr(owner, name):
                setattr(owner, name, self._after_giving_way(getattr(owner, name)))
            else:
                self._obstacle = "No step was profiled, because the recorder does not know this release of PyTorch."

    def _after_giving_way(self, start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_theirs(profiler: Any, *arguments: Any, **options: Any) -> Any:
            if not self._is_switching and getattr(profiler, "enabled", True):
                self._obstacle = _OWN_PROFILER
                self._safely(self._close_window)
            return start(profiler, *arguments, **options)

        return start_theirs

    def _leave_the_child_alone(self) -> None:
        """A loader's worker inherits the running profiler, and would collect events for ever."""
        if self._window:
            self._safely(self._torch.autograd._enable_record_function, False)
        if self._log:
            self._is_off, self._window = True, None

    def _finish(self) -> None:
        """A process that exits with the profiler on ends in a segmentation fault."""
        self._close_window(is_exit=True)
        if self._log:
            self._log.flush(self._steps)
            self._log.close()
        self._is_off = True
