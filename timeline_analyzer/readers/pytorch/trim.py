"""Joins the ranks' traces into one, on one clock, for a trace viewer such as Perfetto."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.context import JobContext
from ...core.errors import InputError
from ...recording.profile import RankProfile
from ...streams import Progress, Source
from ..reader import PathLike
from .events import TraceFile
from .traces import epoch_us_of, read_rank, read_traces

# A rank's processes, such as its CPU and its GPU, get neighbouring numbers, so that a viewer shows them together.
_PROCESSES_OF_A_RANK = 100


def joined_trace(
    paths: Sequence[PathLike], first: int, stop: int | None, progress: Progress | None
) -> tuple[int, Iterator[str]]:
    """How many steps it has, and its text. Its time begins with the first of them."""
    recording = read_traces(paths, JobContext(), progress)
    steps, profile = recording.steps, recording.profile
    assert profile
    chosen = steps[(steps.number >= first) & (steps.number < (math.inf if stop is None else stop))]
    if not len(steps):
        raise InputError("the traces hold no whole step, so their clocks cannot be aligned")
    if not len(chosen):
        raise InputError(f"--steps chooses no profiled step: the traces have {steps.number[0]} to {steps.number[-1]}")
    sources = _paths_of(profile.ranks, paths)
    epochs_us = {rank: _epoch_us(source) for rank, source in sources.items()}
    begin_us = (recording.epoch_us or epochs_us[min(epochs_us)]) + int(chosen.begin_us[0])
    length_us = int(chosen.end_us[-1] - chosen.begin_us[0])

    def text() -> Iterator[str]:
        separator = '{"displayTimeUnit": "ms", "traceEvents": [\n'
        for entry in profile.ranks:
            shift_us = epochs_us[entry.rank] - begin_us - round(1e3 * entry.clock_offset_ms)
            for event in _RankEvents(entry, shift_us, length_us).of(Source(sources[entry.rank], progress)):
                yield separator + json.dumps(event)
                separator = ",\n"
        yield "\n]}\n"

    return len(chosen), text()


def _paths_of(entries: Sequence[RankProfile], paths: Sequence[PathLike]) -> dict[int, PathLike]:
    """By rank. Traces in different folders can have one name."""
    names = Counter(map(os.path.basename, paths))
    by_name_and_rank = {
        (name, read_rank(path, None, None).number if names[name] > 1 else None): path
        for path in paths
        for name in [os.path.basename(path)]
    }
    keys = {entry.rank: (entry.file, entry.rank if names[entry.file] > 1 else None) for entry in entries}
    if len(by_name_and_rank) < len(paths) or not set(keys.values()) <= by_name_and_rank.keys():
        raise InputError("several traces have one name, and do not show different ranks: give only one of each rank")
    return {rank: by_name_and_rank[key] for rank, key in keys.items()}


def _epoch_us(path: PathLike) -> int:
    file = TraceFile(Source(path))
    for _ in file.spans():  # it can stand after the events
        pass
    return epoch_us_of(file)


@dataclass
class _RankEvents:
    entry: RankProfile
    shift_us: int  # from its own times to those of the joined trace
    length_us: int
    _processes: dict[str, int] = field(default_factory=dict)
    _labels: dict[int, str] = field(default_factory=dict)

    def of(self, source: Source) -> Iterator[dict[str, Any]]:
        used = set[int]()
        for event in TraceFile(source).whole_events():
            if self._move(event):
                used |= {event["pid"]} if event["ph"] != "M" else set()
                yield event
        name = f"rank {self.entry.rank}" + (f" on {self.entry.host}" if self.entry.host else "")
        for process in sorted(used):
            label = f"{name}, {self._labels[process]}" if process in self._labels else name
            yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": label}}
            yield {"ph": "M", "name": "process_sort_index", "pid": process, "args": {"sort_index": process}}

    def _move(self, event: dict[str, Any]) -> bool:
        """Puts it into the joined trace. False if it has no place there."""
        place = self._processes.setdefault(str(event.get("pid")), min(len(self._processes), _PROCESSES_OF_A_RANK - 1))
        event["pid"] = (self.entry.rank + 1) * _PROCESSES_OF_A_RANK + place
        if event.setdefault("ph", "X") == "M":
            if event.get("name") == "process_labels" and isinstance(event.get("args"), dict):
                self._labels[event["pid"]] = str(event["args"].get("labels"))
            event.pop("ts", None)
            return str(event.get("name")).startswith("thread_")
        start_us, length_us = event.get("ts"), event.get("dur", 0)
        if not isinstance(start_us, (int, float)) or not isinstance(length_us, (int, float)):
            return False
        start_us += self.shift_us
        if start_us + length_us < 0 or start_us > self.length_us or event.get("cat") == "Trace":
            return False
        # Viewers drop what begins before 0.
        event["ts"] = round(max(start_us, 0), 3)
        if "dur" in event:
            event["dur"] = round(min(start_us + length_us, self.length_us) - event["ts"], 3)
        if isinstance(event.get("id"), int):  # each rank numbers its arrows from 0
            event["id"] += self.entry.rank << 32
        return True
