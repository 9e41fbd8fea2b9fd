"""The latest steps of a running PyTorch job: from its ranks' rows of phases, or else from rank 0's step times."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...recording.columns import Array
from ...recording.history import StepHistory
from ...recording.phases import PhaseRecord
from ...recording.steps import Steps
from ..feeds import FileFeed
from .phase_rows import ROW, by_rank, each_step_once, history_of, record_of, rows_in
from .step_logs import RankLog, read_on

# While rows come, a line of step times counts only once they are this far behind it.
_ROWS_LAG_US = 5_000_000
# Another rank's clock, or its rows' arrival, can differ from rank 0's. So a few more of its rows are held.
_SPARE_STEPS = 4096


@dataclass(frozen=True)
class Look:
    history: StepHistory
    new_steps: Steps
    phases: PhaseRecord | None
    libraries: Sequence[str]


class LatestSteps:
    """It holds the latest `steps` steps, or those of `span_us` if that is more."""

    def __init__(self, step_log: Path, row_files: Callable[[], Sequence[Path]], steps: int, span_us: int) -> None:
        self._path, self._row_files, self._fewest_steps, self._span_us = step_log, row_files, steps, span_us
        self._lines = FileFeed(step_log)
        self._log: RankLog | None = None
        self._row_feeds: dict[Path, tuple[FileFeed, bytearray]] = {}
        self._rows: Array = np.zeros(0, ROW)
        self._counted = Steps.none()  # from lines, and not used yet
        self._held, self._last = Steps.none(), -1

    def looks(self) -> Iterator[Look]:
        """One, if anything has come."""
        self._log, counted = read_on(self._log, self._lines.lines(), self._path)
        self._counted = Steps.join([self._counted, counted])
        if self._log is None:
            return
        has_new_rows = self._read_rows(self._log)
        phases, from_rows = self._of_the_rows(self._log)
        new = self._new_steps(from_rows)
        steps = Steps.join([self._held, new])
        if not len(steps) or not (len(new) or has_new_rows):
            return
        by_time = int(np.searchsorted(steps.end_us, steps.end_us[-1] - self._span_us))
        self._held = steps[max(min(by_time, len(steps) - self._fewest_steps), 0) :]
        self._last = int(steps.number[-1])
        last = self._rows["last"]
        self._rows = self._rows[(last > self._held.number[0]) & (last < self._last + _SPARE_STEPS)]
        yield Look(StepHistory(steps, 0, is_counted=True), new, phases, self._log.libraries)

    def _read_rows(self, log: RankLog) -> bool:
        feeds = self._row_feeds
        self._row_feeds = {path: feeds.get(path) or (FileFeed(path), bytearray()) for path in self._row_files()}
        parts = []
        for feed, data in self._row_feeds.values():
            data += b"".join(feed.blocks())
            whole_bytes = len(data) - len(data) % ROW.itemsize
            rows = rows_in(bytes(data[:whole_bytes]))
            del data[:whole_bytes]
            is_of_rank_0 = (rows["rank"] == 0) & (rows["time"] >= log.header.time)  # and not of an earlier attempt
            parts.append(rows[is_of_rank_0 | ((rows["rank"] > 0) & (rows["rank"] < log.header.world))])
        self._rows = np.concatenate([self._rows, *parts])
        return any(map(len, parts))

    def _of_the_rows(self, log: RankLog) -> tuple[PhaseRecord | None, Steps]:
        world = log.header.world
        rows = {rank: each_step_once(own, world) for rank, own in by_rank(self._rows).items()}
        if 0 not in rows:
            return None, Steps.none()
        record = record_of(rows[0], sorted(rows), rows.__getitem__, world, {})
        return record and replace(record, places=log.places), history_of(rows[0], record).steps

    def _new_steps(self, from_rows: Steps) -> Steps:
        """Rows are finer, and come sooner. So the lines only fill what the rows lack."""
        from_rows = from_rows[from_rows.number > self._last]
        counted = self._counted[self._counted.number > self._last]
        if len(from_rows):
            is_needed = counted.number < from_rows.number[0]
        elif len(self._rows) and len(counted):
            is_needed = counted.end_us < counted.end_us[-1] - _ROWS_LAG_US
        else:
            is_needed = np.ones(len(counted), bool)
        self._counted = counted[~is_needed]
        return Steps.join([counted[is_needed], from_rows])
