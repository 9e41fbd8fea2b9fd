"""A job's latest steps: from Horovod's timeline, from the times that the PyTorch recorder counts, or from its log."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..core.context import JobContext
from ..logs.steps.series import LoggedSteps
from ..recording.history import StepHistory
from ..recording.phases import PhaseRecord
from ..recording.recording import Recording
from ..recording.steps import Steps
from ..store.live import LIVE
from ..store.run import STEP_LOG
from ..streams import Pieces
from .feeds import PartsFeed, TimelineFeed
from .horovod.follower import Follower
from .horovod.job import recording_of
from .inputs import Inputs
from .logged_steps import logged_history
from .pytorch.latest_steps import LatestSteps
from .reader import PathLike

# A window holds this many steps, or this long if that is more.
_STEPS, _US = 60, 30_000_000
# Only this many lines of a log show which of them are warm-up.
_FIRST_LINES = 8


@dataclass(frozen=True)
class Window:
    history: StepHistory
    new_steps: Steps  # those that no earlier window had
    recording: Recording | None = None
    is_first: bool = False  # of a recording that has begun anew
    phases: PhaseRecord | None = None
    libraries: Sequence[str] = ()


def what_grows(inputs: Inputs) -> PathLike | None:
    """Of a run folder: its timeline, or the step log that was written last."""
    step_logs = [path for path in inputs.step_logs if path.parent.name == LIVE]
    return inputs.timeline or max(step_logs, key=_changed_at, default=None)


def follow(path: PathLike, row_files: Callable[[], Sequence[Path]] = list) -> Windows:
    """`row_files` gives the files of a PyTorch job's phases, which change while it runs."""
    if isinstance(path, Pieces):
        return TimelineWindows(PartsFeed(path.folder.parent))
    is_step_log = Path(path).parent.name == LIVE and STEP_LOG in Path(path).name
    return StepLogWindows(Path(path), row_files) if is_step_log else TimelineWindows(TimelineFeed(path))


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
    def __init__(self, path: Path, row_files: Callable[[], Sequence[Path]]) -> None:
        self._latest, self._is_first = LatestSteps(path, row_files, _STEPS, _US), True

    def windows(self, _: JobContext) -> Iterator[Window]:
        for look in self._latest.looks():
            is_first, self._is_first = self._is_first, False
            yield Window(look.history, look.new_steps, None, is_first, look.phases, look.libraries)


class LogWindows:
    def __init__(self) -> None:
        self._logged: LoggedSteps | None = None
        self._last_step = -1  # that was given as new

    def windows(self, logged: LoggedSteps | None) -> Iterator[Window]:
        if logged is None or logged is self._logged:
            return
        history = logged_history(logged)
        # Another kind of line can turn out to be that of the training.
        is_first = self._logged is None or logged.line != self._logged.line or logged.number[-1] < self._last_step
        self._logged, self._last_step = logged, -1 if is_first else self._last_step
        new_steps = history.steps[(history.steps.number > self._last_step) & (len(logged.number) >= _FIRST_LINES)]
        self._last_step = int(new_steps.number.max(initial=self._last_step))
        yield Window(history, new_steps, is_first=is_first)
