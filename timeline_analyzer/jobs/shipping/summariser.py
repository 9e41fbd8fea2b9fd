"""Finds the steps in the parts of a timeline, writes a row for each, and says which parts lie near a change."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ...readers.horovod.follower import Follower
from ...recording.levels import Change, LevelTracker
from ...recording.steps import Steps
from ...recording.summary import append_summary

# This many steps on each side of a change are worth keeping.
_NEAR_STEPS = 30
# Parts have one size, so a part is slow if it took this many times as long as the median of so many before it.
_SLOW_FACTOR, _USUAL_PARTS, _SLOW_WEIGHT = 1.5, 200, 0.5


@dataclass
class _Span:
    begin_us: int
    end_us: int
    later_steps: int = 0
    slowness: float = 0  # the logarithm of its time, against that of a usual part before it
    step: tuple[int, int] = (0, 0)  # the number and the end of the second step that begins after `begin_us`


class Summariser:
    """A part is known by its offset."""

    def __init__(self) -> None:
        self._follower, self._levels = Follower(), LevelTracker()
        self._unwritten: list[Steps] = []
        self._spans: dict[int, _Span] = {}
        self._unnumbered: list[_Span] = []
        self._changes: list[Change] = []
        self._latest_us: deque[int] = deque(maxlen=_USUAL_PARTS)

    def read(self, offset: int, content: bytes, is_last: bool) -> None:
        begin_us = self._follower.latest_us or 0
        self._follower.add(content)
        look = self._follower.look(is_last)
        self._spans[offset] = _Span(begin_us, self._follower.latest_us or 0)
        length_us = max(self._spans[offset].end_us - begin_us, 1)
        self._spans[offset].slowness = math.log(length_us / median(self._latest_us or [length_us]))
        self._latest_us.append(length_us)
        self._unnumbered.append(self._spans[offset])
        if not look or not len(steps := look.new_steps):
            return
        self._unwritten.append(steps)
        self._changes += self._levels.add(steps)
        for span in self._unnumbered:
            later = steps[steps.begin_us > span.begin_us]
            if span.later_steps + len(later) >= 2:
                second = 1 - span.later_steps
                span.step = int(later.number[second]), int(later.end_us[second])
            span.later_steps += len(later)
        self._unnumbered = [span for span in self._unnumbered if span.later_steps < 2]

    def write_rows(self, summary: Path) -> None:
        """Raises OSError, and then keeps the rows for the next call."""
        if self._unwritten:
            append_summary(summary, Steps.join(self._unwritten))
            self._unwritten = []

    def a_step_after(self, offset: int) -> tuple[int, int]:
        """The number and the end of a step that is whole even if all before the part is dropped."""
        return self._spans[offset].step if offset in self._spans else (0, 0)

    def worth(self, offset: int) -> float:
        """It is highest at the largest change. A slow part counts too, since its change may not be known yet."""
        span = self._spans[offset]
        worths = [_SLOW_WEIGHT * span.slowness if span.slowness > math.log(_SLOW_FACTOR) else 0.0]
        for change in self._changes:
            steps = max((change.at_us - span.end_us) / change.old_us, (span.begin_us - change.at_us) / change.new_us, 0)
            if steps <= _NEAR_STEPS:
                worths.append(abs(math.log(change.new_us / change.old_us)) / (1 + steps / _NEAR_STEPS))
        return max(worths)
