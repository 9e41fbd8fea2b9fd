"""One run of PyTorch's profiler. It records, then it is paused, and then it is either written or abandoned."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from typing import Any

from .gpu import Gpu
from .open_work import OpenWork, end_open_spans
from .step_log import StepLog
from .transfers import follow_waits

# Private parts of PyTorch without which the profiler cannot be ended safely.
_NEEDED = (
    "_C._stash_obj_in_tls",
    "_C._autograd._disable_profiler_legacy",
    "_C._autograd._ProfilerDisableOptions",
    "autograd._enable_record_function",
    "autograd._disable_profiler",
    "autograd.profiler.profile._start_trace",
    "ops.profiler._record_function_exit._RecordFunction",
)


def can_be_ended_safely(torch: Any) -> bool:
    for path in _NEEDED:
        part = torch
        for name in path.split("."):
            part = getattr(part, name, None)
        if part is None:
            return False
    return True


class Window:
    """The profiler's state belongs to the thread that started it, and only that thread can pause or write it."""

    def __init__(self, torch: Any, log: StepLog, gpu: Gpu, safely: Callable[[Callable[[], None]], None]) -> None:
        self._torch, self._log, self._gpu, self._safely = torch, log, gpu, safely
        self.is_paused = False
        self.is_stopped = False
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if gpu.is_used else [kinds.CPU]
        # Shapes make each event two to three times as costly.
        self._profiler = torch.profiler.profile(activities=activities, record_shapes=not events_give_sizes(torch))
        self._work = OpenWork(torch)
        # A GPU's trace shows its waits. On a CPU, they look like any other time outside an operator.
        self._stop_following = None if gpu.is_used else follow_waits(torch, lambda: self._note_in_mid_step("wait"))
        with gpu.as_current():
            self._profiler.start()

    def mark(self, number: int) -> None:
        self._note(f"step#{number}")

    def mark_transfer(self, kind: str, group: str, peer: int | None, tag: int) -> None:
        """It follows the call that it describes. `peer` counts within the group."""
        self._note_in_mid_step(f"{kind} peer={peer} tag={tag} group={group}")

    def _note_in_mid_step(self, text: str) -> None:
        """Only on the main thread can the window not end meanwhile."""
        if not self.is_paused and not self.is_stopped and threading.current_thread() is threading.main_thread():
            self._safely(lambda: self._note(text))

    def _note(self, text: str) -> None:
        with self._torch.autograd.profiler.record_function(f"hvd-timeline {text}"):
            pass

    def pause(self) -> None:
        """No event begins from now on. Those that are open can still end."""
        if not self.is_paused:
            self.is_paused = True
            self._torch.autograd._enable_record_function(False)
            self._work.stop_marking()
            self._gpu.note_queued_work()

    def has_open_work(self) -> bool:
        return self._work.is_left()

    def write(self, group_of_thread: dict[str, str], ending: str) -> None:
        """Only for a paused window with no open work. PyTorch's own stop() is not used: it waits for the GPU."""
        self._profiler.add_metadata("hvd_timeline_host", self._log.host)
        self._profiler.add_metadata_json("hvd_timeline_threads", json.dumps(group_of_thread))
        end_open_spans(self._torch)
        self._stop().save(self._log.stem + ending)

    def abandon(self) -> None:
        """Turns the profiler off, and drops the trace. It is safe at any time, and on any thread.

        The events are not freed here. They stay until the last work that can write to them has ended.
        """
        torch = self._torch
        if torch.autograd._profiler_enabled():
            end_open_spans(torch)
            # Only the old profiler's function can take the state off a thread and leave its events alone.
            autograd = torch._C._autograd
            autograd._disable_profiler_legacy(autograd._ProfilerDisableOptions(True, False))
        self._work.stop_marking()
        if not self.is_stopped:
            # Kineto still traces. It stops with a new state, which is empty.
            self._profiler.profiler._start_trace()
            self._stop()
        torch.autograd._enable_record_function(True)

    def _stop(self) -> Any:
        autograd = self._torch.autograd
        try:
            with self._gpu.as_current():
                return autograd._disable_profiler()
        finally:
            self.is_stopped = True
            if self._stop_following:
                self._stop_following()
            autograd._enable_record_function(True)
            if hasattr(autograd.profiler, "_run_on_profiler_stop"):
                autograd.profiler._run_on_profiler_stop()


def events_give_sizes(torch: Any) -> bool:
    """NCCL's do. A job on NCCL may also call its backend "cpu:gloo,cuda:nccl", or "undefined"."""
    return bool(torch.__version__ >= "2.3") and "cuda:nccl" in str(torch.distributed.get_backend_config())
