"""Follows the training loop from phase to phase. `hooks.py` calls it, and a clock measures the times.

    optimizer's end | between, loader | forward | backward | wait | optimizer | optimizer's end

A save, or a pass without gradients, renames the time between two steps until the next forward pass begins.
"""

from __future__ import annotations

import time
from _thread import get_ident
from collections.abc import Callable
from typing import Any

from . import rows
from .clocks import OURS, UNDECIDED, CpuClock
from .rows import BACKWARD, BETWEEN, CHECKPOINT, EVALUATION, FORWARD, LOADER, OPTIMIZER

_PASSES = (FORWARD, BACKWARD)
_OLDEST_GENERATION = 2
_FLAG_OF_STATE = {"plain": 0, "profiled": rows.PROFILED, "disturbed": rows.DISTURBED}


class Phases:
    """It follows the thread that has made it, and the threads that run that one's backward pass."""

    def __init__(self, clock: CpuClock, backward_task: Callable[[], int]) -> None:
        self._clock, self._backward_task, self._thread = clock, backward_task, get_ident()
        self._phase = UNDECIDED
        self._inside: list[int] = []  # the figures of the waits, or of the loader, that interrupt the phase
        self._collection_began = 0.0
        self._collections, self._has_saved, self._has_evaluated = 0, False, False
        self.flags = 0

    def is_followed(self) -> bool:
        return get_ident() == self._thread or (self._phase == BACKWARD and self._backward_task() != -1)

    @property
    def is_in_a_pass(self) -> bool:
        return self._phase in _PASSES

    @property
    def is_in_backward(self) -> bool:
        return self._phase == BACKWARD

    def begin_forward(self) -> None:
        self.flags |= rows.SAW_FORWARD
        self._turn_to(FORWARD, BETWEEN)

    def begin_backward(self) -> None:
        self.flags |= rows.SAW_BACKWARD
        self._turn_to(BACKWARD, FORWARD)

    def end_backward(self) -> None:
        self._turn_to(UNDECIDED, BACKWARD)
        self._inside.clear()

    def begin_evaluation(self) -> bool:
        """Returns whether it has not begun already."""
        if self._phase == EVALUATION:
            return False
        self._has_evaluated = True
        self._turn_to(EVALUATION, BETWEEN)
        return True

    def begin_checkpoint(self) -> None:
        """The time since the step's end counts too, since the state was gathered in it."""
        self._has_saved = True
        self._turn_to(CHECKPOINT, CHECKPOINT)

    def enter_loader(self) -> bool:
        """Returns whether `leave` must follow. An evaluation's own input is a part of it."""
        if self._phase == EVALUATION:
            return False
        if self._phase == CHECKPOINT:
            self._turn_to(UNDECIDED, CHECKPOINT)
        self.enter(LOADER)
        return True

    def enter(self, figure: int) -> None:
        self._clock.mark(self._inside[-1] if self._inside else self._phase)
        self._inside.append(figure)

    def leave(self, _result: Any = None) -> None:
        if self._inside:
            self._clock.mark(self._inside.pop())

    def end_update(self) -> None:
        """An update inside the backward pass is a part of that pass."""
        self._turn_to(BACKWARD if self._phase == BACKWARD else UNDECIDED, OPTIMIZER)

    def end_step(self, number: int, state: str) -> None:
        """It follows `end_update`."""
        counts = [self._collections, self._has_saved, self._has_evaluated]
        flags, self.flags = self.flags | _FLAG_OF_STATE[state], 0
        self._collections, self._has_saved, self._has_evaluated = 0, False, False
        self._clock.end_step(number, counts, flags)

    def leave_out_our_time(self) -> None:
        self._clock.mark(OURS)

    def note_collection(self, moment: str, details: dict[str, int]) -> None:
        """Python calls it on any thread. A collection holds the GIL, so it stops all of them."""
        if moment == "start":
            self._collection_began = time.perf_counter()
        elif self._collection_began:
            self._clock.gc_s += time.perf_counter() - self._collection_began
            self._collections += details["generation"] == _OLDEST_GENERATION

    def _turn_to(self, phase: int, undecided_was: int) -> None:
        self._clock.mark(self._inside[-1] if self._inside else self._phase, undecided_was)
        self._phase = phase
