"""What there is to watch: a run folder, a timeline that Horovod is writing, or a job's log."""

from __future__ import annotations

import contextlib
import glob
import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from ..core.context import JobContext
from ..core.errors import InputError
from ..host_state.samples import Sample, Samples, parse_samples
from ..logs.facts import Kind, LogFacts
from ..logs.files import short_names
from ..logs.reader import GrowingLogs
from ..readers.feeds import FileFeed
from ..readers.following import LogWindows, Window, Windows, follow, what_grows
from ..readers.inputs import Inputs, find_inputs
from ..readers.reader import PathLike
from ..store.live import LIVE, STALE_S

# Of each host, this many samples are held. That is ten minutes.
_SAMPLES_OF_A_HOST, _MOST_SAMPLES, _LATEST_SAMPLE_BYTES = 600, 6_000, 8 << 20
# Finishing a copy of the log's parsers may take this share of the time.
_LOG_SHARE = 0.05
# A wrapper whose last heartbeat is old already gets only this long for a new one.
_LAST_CHANCE_S = 5
# A timeline that was never seen to grow, and is open in no process here, is finished once it is this old.
_FINISHED_S = 60
_LOOK_FOR_A_WRITER_S = 2
# A log is silent after this many times its longest wait so far. Before its first step, the second figure holds.
_SILENCE_FACTOR, _WITHOUT_STEPS_S = 3, 1800
_BUFFER_BYTES = 8192
# A job that has ended, by its log, may still print for this long.
_LAST_WORDS_S = 30


class _Logs:
    def __init__(self) -> None:
        self._feeds: dict[PathLike, FileFeed] = {}
        self._log = GrowingLogs()
        self._facts, self._is_behind, self._next = LogFacts(), False, 0.0

    def facts(self, paths: Sequence[PathLike]) -> LogFacts:
        if not self._feeds.keys() <= set(paths):  # a script has gone on to another launch
            self._feeds, self._log, self._is_behind = {}, GrowingLogs(), True
        for path, name in zip(paths, short_names([os.fspath(path) for path in paths]), strict=True):
            for block in self._feeds.setdefault(path, FileFeed(path)).blocks():
                self._log.add(name, block)
                self._is_behind = True
        if self._is_behind and (began := time.monotonic()) >= self._next:
            self._facts, self._is_behind = self._log.facts(), False
            self._next = began + (time.monotonic() - began) / _LOG_SHARE
        return self._facts


class Source:
    def __init__(self, path: Path, logs: Sequence[PathLike]) -> None:
        self.path, self.logs, self._logs = path, logs, _Logs()
        self.inputs = Inputs()
        self.ending: str | None = None  # why there is nothing more to watch
        self.is_lost = False  # it ended without its wrapper's word

    @property
    def context(self) -> JobContext:
        return self.inputs.context

    def facts(self) -> LogFacts:
        return self._logs.facts([*self.logs, *self.inputs.logs])

    def samples(self) -> Samples:
        return Samples()

    def refresh(self) -> None:
        raise NotImplementedError

    def windows(self, context: JobContext) -> Iterator[Window]:
        raise NotImplementedError


class RunSource(Source):
    def __init__(self, path: Path, logs: Sequence[PathLike]) -> None:
        super().__init__(path, logs)
        self._origin: object = None
        self._windows: Windows | None = None
        self._sample_feeds: dict[Path, FileFeed] = {}
        self._samples: dict[str, deque[Sample]] = {}
        self._heartbeat_time, self._heartbeat_came = 0.0, time.monotonic()

    def refresh(self) -> None:
        try:
            self.inputs = find_inputs([self.path])
        except InputError:
            if not self.inputs.record or not self.path.exists():
                raise
            return  # a script's launch is being moved
        record, heartbeat = self.inputs.record, self.inputs.heartbeat
        if record is None:
            raise InputError(f"{self.path} is no run folder: give one that `hvd-timeline run` made, or a timeline")
        if heartbeat and heartbeat.time != self._heartbeat_time:
            is_old = not self._heartbeat_time and time.time() - heartbeat.time > STALE_S
            self._heartbeat_time, self._heartbeat_came = (
                heartbeat.time,
                time.monotonic() - is_old * (STALE_S - _LAST_CHANCE_S),
            )
        if not self.inputs.is_unfinished:
            self.ending = record.outcome.reason
        elif record.outcome.status != "running":  # its files are being fetched
            self.inputs.heartbeat = None
            self.ending = record.outcome.reason if time.monotonic() - self._heartbeat_came > 10 * STALE_S else None
        elif time.monotonic() - self._heartbeat_came > STALE_S:
            self.ending, self.is_lost = "the job's wrapper has stopped writing to the run folder", True

    def windows(self, context: JobContext) -> Iterator[Window]:
        heartbeat, path = self.inputs.heartbeat, what_grows(self.inputs)
        if heartbeat is None:
            return
        origin = path, heartbeat.stamp if self.inputs.timeline else None  # a new timeline can have the same name
        if origin != self._origin:
            self._origin, self._windows = origin, follow(path, self._row_files) if path else None
        if self._windows:
            yield from self._windows.windows(context)

    def _row_files(self) -> list[Path]:
        return [path for path in self.inputs.phase_rows if path.parent.name == LIVE]

    def samples(self) -> Samples:
        for path in self.inputs.samples:
            feed = self._sample_feeds.setdefault(path, FileFeed(path, _LATEST_SAMPLE_BYTES))
            for sample in parse_samples(feed.lines()):
                held = self._samples.setdefault(sample.host, deque())
                if not held or sample.heard > held[-1].heard:  # a file that was thinned comes again
                    held.append(sample)
                while len(held) > min(_SAMPLES_OF_A_HOST, max(_MOST_SAMPLES // len(self._samples), 30)):
                    held.popleft()
        return Samples(sample for held in self._samples.values() for sample in held)


class FileSource(Source):
    """Only a process that has the file open shows that the job is still there, and it may be on another host."""

    NOUN: ClassVar[str]

    def __init__(self, path: Path, logs: Sequence[PathLike]) -> None:
        super().__init__(path, logs)
        self._size, self._has_grown, self._looked = path.stat().st_size, False, 0.0
        self._grew = time.monotonic() - max(time.time() - path.stat().st_mtime, 0)
        self.is_open_here = _is_open(path)

    @property
    def usual_silence_s(self) -> float:
        """For so long, the file of a healthy job may not grow."""
        return 0

    @property
    def context(self) -> JobContext:
        silent_s = time.monotonic() - self._grew
        return JobContext(is_running=True, silent_s=silent_s if silent_s >= self.usual_silence_s else None)

    def _note_growth(self, size: int, now: float) -> None:
        self._size, self._grew, self._has_grown = size, now, True

    def refresh(self) -> None:
        size, now = self.path.stat().st_size, time.monotonic()
        if size != self._size:
            self._note_growth(size, now)
        if now - self._looked >= _LOOK_FOR_A_WRITER_S and (now - self._grew > 1 or not self._looked):
            self._looked, is_open = now, _is_open(self.path)
            if self.is_open_here and not is_open:
                self.ending = f"the job has closed its {self.NOUN}"
            self.is_open_here = is_open
        is_old = now - self._grew > _FINISHED_S
        if not self.is_open_here and not self._has_grown and is_old and now - self._grew > self.usual_silence_s:
            self.ending = f"the {self.NOUN} does not grow, and no process on this host has it open"


class TimelineSource(FileSource):
    NOUN = "timeline"

    def __init__(self, path: Path, logs: Sequence[PathLike]) -> None:
        super().__init__(path, logs)
        self._windows = follow(path)

    def windows(self, context: JobContext) -> Iterator[Window]:
        return self._windows.windows(context)


class LogSource(FileSource):
    """The log of a job that was not wrapped."""

    NOUN = "log"

    def __init__(self, path: Path, logs: Sequence[PathLike]) -> None:
        super().__init__(path, logs)
        self.inputs, self._windows = Inputs(logs=[path]), LogWindows()
        self._longest_gap_s, self._may_be_buffered = 0.0, True

    @property
    def usual_silence_s(self) -> float:
        """Python writes to a file only when its buffer is full, unless the script says otherwise."""
        steps = self.facts().steps
        if steps is None:
            return _WITHOUT_STEPS_S
        lines_s = steps.count * steps.step_s
        buffer_s = lines_s.sum() * _BUFFER_BYTES / max(self._size, 1) * self._may_be_buffered
        return _SILENCE_FACTOR * max(float(lines_s.max()), self._longest_gap_s, float(buffer_s))

    @property
    def context(self) -> JobContext:
        own = super().context
        return replace(self.inputs.context_with(self.facts()), is_running=True, silent_s=own.silent_s)

    def _note_growth(self, size: int, now: float) -> None:
        if self.facts().steps and self._has_grown:
            self._longest_gap_s = max(self._longest_gap_s, now - self._grew)
            self._may_be_buffered &= size - self._size >= _BUFFER_BYTES / 2
        super()._note_growth(size, now)

    def refresh(self) -> None:
        super().refresh()
        facts = self.facts()
        has_ended = facts[Kind.FINISHED] or any(error.proves_death and not error.survived for error in facts.errors)
        if has_ended and not self.is_open_here and time.monotonic() - self._grew > _LAST_WORDS_S:
            self.ending = "the log shows that the job has ended"

    def windows(self, context: JobContext) -> Iterator[Window]:
        return self._windows.windows(self.facts().steps)


def _is_open(path: Path) -> bool:
    """For writing, in one of this user's processes."""
    real = os.path.realpath(path)
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == real and os.lstat(link).st_mode & stat.S_IWUSR:
                return True
    return False
