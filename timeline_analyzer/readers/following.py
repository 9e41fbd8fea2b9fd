"""A job's latest steps: from Horovod's timeline, or from the times that the PyTorch recorder counts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np

from ..core.context import JobContext
from ..recording.history import StepHistory
from ..recording.recording import Recording
from ..recording.steps import Steps
from ..store.live import LIVE
from ..store.run import STEP_LOG
from ..streams import Pieces
from .feeds import FileFeed, PartsFeed, TimelineFeed
from .horovod.follower import Follower
from .horovod.source import recording_of
from .inputs import Inputs
from .pytorch.step_logs import steps_in
from .reader import PathLike

# A window holds this many steps, or this long if that is more.
_STEPS, _US = 60, 30_000_000
_LINES_AT_ONCE = 5_000


@dataclass(frozen=True)
class Window:
    history: StepHistory
    new_steps: Steps  # those that no earlier window had
    recording: Recording | None = None
    is_first: bool = False  # of a recording that has begun anew


def what_grows(inputs: Inputs) -> PathLike | None:
    """Of a run folder: its timeline, or the step log that was written last."""
    step_logs = [path for path in inputs.step_logs if path.parent.name == LIVE]
    return inputs.timeline or max(step_logs, key=_changed_at, default=None)


def follow(path: PathLike) -> Windows:
    if isinstance(path, Pieces):
        return TimelineWindows(PartsFeed(path.folder.parent))
    is_step_log = Path(path).parent.name == LIVE and STEP_LOG in Path(path).name
    return StepLogWindows(FileFeed(path)) if is_step_log else TimelineWindows(TimelineFeed(path))


def _changed_at(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


class Windows(Protocol):
    def windows(self, context: JobContext, /) -> Iterator[Window]:
        """One for each block that has come. There are several only while it catches up."""


class TimelineWindows:
    def __init__(self, feed: TimelineFeed | PartsFeed) -> None:
        self._feed, self._follower, self._is_first = feed, Follower(_STEPS, _US), True

    def windows(self, context: JobContext) -> Iterator[Window]:
        for block in self._feed.blocks():
            if not block:
                self._follower, self._is_first = Follower(_STEPS, _US), True
            self._follower.add(block)
            if look := self._follower.look():
                recording = recording_of(look.trace, look.division, context)
                is_first, self._is_first = self._is_first, False
                yield Window(StepHistory(recording.steps, recording.epoch_us), look.new_steps, recording, is_first)


class StepLogWindows:
    def __init__(self, feed: FileFeed) -> None:
        self._feed, self._steps, self._is_first = feed, Steps.none(), True

    def windows(self, _: JobContext) -> Iterator[Window]:
        lines = self._feed.lines()
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            new = steps_in(batch)
            steps = Steps.join([self._steps, new.steps])
            if len(steps):
                by_time = int(np.searchsorted(steps.end_us, steps.end_us[-1] - _US))
                self._steps = steps[max(min(by_time, len(steps) - _STEPS), 0) :]
                is_first, self._is_first = self._is_first, False
                yield Window(StepHistory(steps, 0, is_counted=True), new.steps, is_first=is_first)
