"""Hooks into PyTorch, and counts the job's steps. It reads order.json in its folder, and writes into out/ there."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .asks import Asks
from .gpu import Gpu
from .graphs import CapturedUpdates
from .hooks import Hooks
from .profiling import OWN_PROFILER, UNKNOWN_RELEASE, Profiling
from .step_log import StepLog
from .transfers import follow_transfers
from .wrapping import is_compiling_of

if TYPE_CHECKING:
    from .cures import Cures

_CURE_PREFIX = "HVD_TIMELINE_SCRIPT_"
# Another optimizer is followed once it has made this many updates, and the first one none.
_UPDATES_WITHOUT_THE_FIRST = 20


class Recorder:
    def __init__(self, torch: Any, folder: str) -> None:
        self._torch, self._folder = torch, folder
        with open(os.path.join(folder, "order.json")) as file:
            order = json.load(file)
        self._profiling = Profiling(torch, order, Asks(folder), self._unless_busy) if order["may_profile"] else None
        self._captured = CapturedUpdates(lambda optimizer: self._safely(self._count, optimizer, True))
        self._gpu, self._hooks = Gpu(torch), Hooks(torch)
        self._cures: Cures | None = None
        if order.get("notes_the_script") or any(name.startswith(_CURE_PREFIX) for name in os.environ):
            from .cures import Cures

            self._cures = Cures(torch, is_checking=bool(order.get("notes_the_script")))
        self._log: StepLog | None = None
        self._is_off = False
        self._busy_threads: set[int] = set()
        self._optimizer_id, self._other_updates, self._graph_nodes = 0, 0, -1
        self._updates, self._steps, self._step_began = 0, 0, 0.0

    def install(self) -> None:
        torch = self._torch
        register = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        is_compiling = is_compiling_of(torch)

        def after_update(optimizer: Any, *_: Any) -> None:
            if not is_compiling():  # torch.compile would trace this hook, and may refuse to compile it
                self._safely(self._count, optimizer)

        if self._profiling:
            self._give_way_to_other_profilers(self._profiling)
            self._profiling.gpu.notice_graphs()
            if torch.distributed.is_available():
                self._profiling.groups.install()
                follow_transfers(torch, self._profiling.after_transfer)
        self._captured.install(torch.cuda.CUDAGraph)
        self._count_skipped_updates(is_compiling)
        self._hooks.install()
        if self._cures:
            self._cures.install()
        atexit.register(self._end_threads)  # this runs second, and also after the recorder has turned itself off
        atexit.register(self._safely, self._finish)
        os.register_at_fork(after_in_child=self._leave_the_child_alone)
        register(after_update)

    def count_steps(self) -> int:
        return self._steps

    def _safely(self, action: Callable[..., None], *arguments: Any) -> None:
        if self._is_off:
            return
        self._busy_threads.add(threading.get_ident())
        try:
            action(*arguments)
        except Exception as error:
            self._is_off = True
            self._hooks.stop()
            problem = f"The recorder turned itself off after an error of its own: {error!r}."
            with contextlib.suppress(Exception):
                if self._profiling:
                    self._profiling.abandon()
            with contextlib.suppress(Exception):
                if self._log:
                    self._log.write("problem", text=problem)
        finally:
            self._busy_threads.discard(threading.get_ident())

    def _unless_busy(self, action: Callable[[], None]) -> None:
        """The watchdog's call can come in the middle of our own code. It then comes again."""
        if not self._busy_threads:
            self._safely(action)

    def _count(self, optimizer: Any, is_replayed: bool = False) -> None:
        self._updates += 1
        if self._gpu.is_capturing():
            self._captured.note(optimizer)
            return
        state = self._profiling.step_state if self._profiling else "plain"
        if not self._ends_a_step(optimizer, is_replayed):
            self._hooks.after_update(None, state)
            return
        self._steps += 1
        if self._cures:
            self._cures.before_the_steps_end(self._steps)
        if self._log:
            seconds = time.perf_counter() - self._step_began
            self._hooks.after_update(self._steps, state)
            self._log.step(self._steps, seconds, state, has_phases=self._hooks.is_on)
        elif "horovod.torch" in sys.modules and not self._torch.distributed.is_initialized():
            self._is_off, self._steps = True, 0
            return
        else:
            seconds, self._log = 0.0, StepLog.of_pytorch(self._torch, os.path.join(self._folder, "out"))
            self._hooks.begin(self._log, optimizer)
        if self._cures:
            self._cures.after_step(self._log, self._steps)
        if self._profiling:
            self._profiling.after_step(self._log, self._steps, seconds, optimizer)
            if self._profiling.step_state != "plain":
                self._hooks.leave_out_our_time()
        self._step_began = time.perf_counter()

    def _ends_a_step(self, optimizer: Any, is_replayed: bool) -> bool:
        """A GAN's second optimizer ends none. Nor does ZeRO's update of a second group, with no pass in between."""
        counter = getattr(self._torch.autograd, "_get_sequence_nr", None)
        nodes = counter() if counter else self._graph_nodes + 1
        if nodes == self._graph_nodes and not is_replayed:  # a graph replays its passes too
            return False
        self._graph_nodes = nodes
        if self._optimizer_id not in (0, id(optimizer)) and self._other_updates < _UPDATES_WITHOUT_THE_FIRST:
            self._other_updates += 1
            return False
        self._optimizer_id, self._other_updates = id(optimizer), 0
        return True

    def _count_skipped_updates(self, is_compiling: Callable[[], bool]) -> None:
        """GradScaler skips the update when gradients overflow. The step has taken place all the same."""
        scaler_class = getattr(self._torch.amp, "GradScaler", None) or self._torch.cuda.amp.GradScaler
        step = scaler_class.step

        @functools.wraps(step)
        def step_and_count(scaler: Any, optimizer: Any, *arguments: Any, **options: Any) -> Any:
            if is_compiling():  # it would compile this anew for each count
                return step(scaler, optimizer, *arguments, **options)
            updates = self._updates
            result = step(scaler, optimizer, *arguments, **options)
            if self._updates == updates:
                self._safely(self._count, optimizer)
            return result

        scaler_class.step = step_and_count

    def _give_way_to_other_profilers(self, profiling: Profiling) -> None:
        """Two profilers at once end in a segmentation fault. So ours stops, for good, before another one starts."""
        autograd = self._torch.autograd
        for owner, name in (
            (autograd.profiler.profile, "_prepare_trace"),
            (autograd.profiler.emit_nvtx, "__enter__"),
            (autograd.profiler.emit_itt, "__enter__"),
            (autograd.profiler_legacy.profile, "__enter__"),
        ):
            if hasattr(owner, name):
                setattr(owner, name, self._after_giving_way(profiling, getattr(owner, name)))
            else:
                profiling.obstacle = UNKNOWN_RELEASE

    def _after_giving_way(self, profiling: Profiling, start: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(start)
        def start_theirs(profiler: Any, *arguments: Any, **options: Any) -> Any:
            if not profiling.is_switching and getattr(profiler, "enabled", True):
                profiling.obstacle = OWN_PROFILER
                self._safely(profiling.end_now)
            return start(profiler, *arguments, **options)

        return start_theirs

    def _leave_the_child_alone(self) -> None:
        """A loader's worker inherits the running profiler, and would collect events for ever."""
        if self._profiling and self._profiling.is_on:
            with contextlib.suppress(Exception):
                self._torch.autograd._enable_record_function(False)
        if self._log:
            self._is_off = True
            self._hooks.stop()

    def _end_threads(self) -> None:
        if self._profiling:
            self._profiling.end_threads()

    def _finish(self) -> None:
        if self._profiling:
            self._profiling.end_now()
        self._hooks.finish()
        if self._log and self._cures:
            self._cures.report(self._log)
        if self._log:
            self._log.close(self._steps)
        self._is_off = True
