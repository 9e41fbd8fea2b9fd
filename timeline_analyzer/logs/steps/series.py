"""Turns the lines of one format into the job's steps, and its throughput."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from ...core.context import PER_RANK, Throughput
from ..line import Line
from .durations import Spans, find_spans, is_running_mean, without_the_running_mean
from .formats import Format
from .numbering import Numbered, number_steps
from .rows import Array, Row, Rows

# At a job's start, up to this many lines are warm-up, for as long as they are slower than the rest by this factor.
_MOST_WARM_UP_LINES, _WARM_UP_FACTOR = 8, 1.15
# A log whose first line has a step beyond this many intervals is an excerpt, and has no warm-up.
_FIRST_INTERVALS = 2
# Fewer lines of an unknown format may be of something else than steps.
_FEWEST_GUESSED_LINES = 3
# A counter that only shows multiples of one number on so many lines moves by that number.
_FEWEST_MULTIPLES = 5
_SHORTEST_LIKELY_STEP_S = 2e-3
_DATE = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[T _](\d\d:\d\d:\d\d)(?:[.,]\d+)?(Z|[+-]\d\d:\d\d)?")


@dataclass(frozen=True)
class LoggedSteps:
    """A row for each span of steps, of which it has the last one's number."""

    line: Line  # the first that was read
    number: Array
    count: Array
    step_s: Array
    data_s: Array | None  # of that, the wait for data
    end_s: Array
    midnight_s: float | None  # the time of day at which `end_s` was 0
    is_warm_up: Array
    is_one_step: bool  # each time is that of the row's own step. The others in its span were not timed
    is_sampled: bool  # only pieces of the log were read


@dataclass(eq=False)
class Series:
    form: Format
    line: Line  # the first
    stream: str = ""  # of the rank that is followed
    cells: array[float] = field(default_factory=lambda: array("d"))
    last_line: int = 0
    has_a_loss: bool = False  # of training, on one of its lines
    offset: int = 0  # for the steps' numbers, once rows were dropped

    def __len__(self) -> int:
        return len(self.cells) // len(Row._fields)

    @property
    def is_of_training(self) -> bool:
        """For lines. bars.py judges the bars."""
        return self.has_a_loss or not self.form.is_guessed

    @property
    def extent(self) -> float:
        """For how long a bar ran, or how many lines a trainer printed."""
        if not self.form.elapsed or not self.form.is_bar:
            return len(self)
        return float(np.maximum(np.diff(Rows.of(self.cells).clock, prepend=0), 0).sum())

    @property
    def may_count_samples(self) -> bool:
        """For a counter with no name. It may move by one batch in a step, or by 100 in every hundredth step.

        Batches are mostly multiples of 4 or 8, and intervals round numbers.
        """
        rows = Rows.of(self.cells)
        shown = np.unique(rows.step[(rows.step != rows.total) & np.isfinite(rows.step)]).astype(np.int64)
        if len(shown) < _FEWEST_MULTIPLES:
            return False
        stride = int(np.gcd.reduce(shown))
        is_like_a_batch = (stride % 4 == 0 and stride % 5 > 0) or int(str(stride).rstrip("0")) % 8 == 0
        are_steps_short = (rows.rate > 1 / _SHORTEST_LIKELY_STEP_S).mean() > 1 / 2
        return is_like_a_batch or (stride > 1 and bool(are_steps_short))

    def drop_the_older_half(self) -> None:
        """The later steps keep their numbers."""
        numbers = [self._numbered(Rows.of(self.cells))]
        del self.cells[: len(self) // 2 * len(Row._fields)]
        numbers.append(self._numbered(Rows.of(self.cells)))
        if numbers[0] and numbers[1]:
            self.offset += int(numbers[0].number[-1] - numbers[1].number[-1])

    def _numbered(self, rows: Rows) -> Numbered | None:
        rows = rows[np.isfinite(rows.step)]
        return number_steps(rows, self.form.is_bar, self.offset) if len(rows) else None

    def read(self, batch: float | None = None) -> tuple[LoggedSteps | None, Throughput | None]:
        """`batch` counts where the lines themselves have none."""
        rows = Rows.of(self.cells)
        if batch:
            rows = replace(rows, batch=np.full(len(rows), batch))
        steps = self._numbered(rows)
        if steps is None:
            return None, self._throughput(rows.rate, self.form.unit)
        is_in_doubt = self.form.is_guessed and len(steps.number) < _FEWEST_GUESSED_LINES
        spans = None if is_in_doubt else find_spans(steps, self.form)
        logged = self._logged(steps, spans) if spans else None
        if self.form.unit and np.isfinite(steps.rows.rate).any():
            return logged, self._printed_rate(steps)
        return logged, self._rate_of_the_steps(steps, spans, logged) if spans and logged else None

    def _logged(self, steps: Numbered, spans: Spans) -> LoggedSteps:
        rows, midnight_s = steps.rows[spans.last], _midnight_s(self.line)
        has_times_of_day = midnight_s is not None and not self.form.elapsed and bool((np.diff(rows.clock) >= 0).all())
        return LoggedSteps(
            line=self.line,
            number=steps.number[spans.last],
            count=spans.count,
            step_s=spans.step_s,
            data_s=_data_s(steps, spans),
            end_s=rows.clock if has_times_of_day else np.cumsum(spans.count * spans.step_s),
            midnight_s=midnight_s if has_times_of_day and np.isfinite(rows.clock).all() else None,
            is_warm_up=_warm_up(steps, spans),
            is_one_step=spans.basis == "one step",
            is_sampled=bool(np.ptp(steps.rows.piece)),
        )

    def _rate_of_the_steps(self, steps: Numbered, spans: Spans, logged: LoggedSteps) -> Throughput | None:
        batch, step_s = steps.rows.batch[spans.last][~logged.is_warm_up], logged.step_s[~logged.is_warm_up]
        has_batch = bool(self.form.unit and np.isfinite(batch).all())
        rates, unit = (batch / step_s, self.form.unit) if has_batch else (1 / step_s, "")
        return self._throughput(rates, unit, spans.basis == "running mean")

    def _printed_rate(self, steps: Numbered) -> Throughput | None:
        rates, form = steps.rows.rate, self.form
        may_be_a_mean = form.covers == "unknown" and bool((rates > 0).all()) and is_running_mean(steps, 1 / rates)
        if form.covers == "run" or may_be_a_mean:
            if spans := without_the_running_mean(steps, 1 / rates) if (rates > 0).all() else None:
                return self._throughput(1 / spans.step_s, form.unit)
            return self._throughput(rates[-1:], form.unit, is_running_mean=True)
        return self._throughput(rates[1:] if _has_its_start(steps) and len(rates) > 1 else rates, form.unit)

    def _throughput(self, rates: Array, things: str, is_running_mean: bool = False) -> Throughput | None:
        rates = rates[np.isfinite(rates)]
        if not len(rates):
            return None
        counts = self.form.counts if things else "rank"  # all ranks make each step together
        return Throughput(
            value=float(np.median(rates)),
            unit=f"{things or 'steps'}/s{PER_RANK * (counts == 'rank')}",
            source=self.form.name,
            counts=counts,
            is_running_mean=is_running_mean,
        )


def _has_its_start(steps: Numbered) -> bool:
    return bool(steps.rows.step[0] <= _FIRST_INTERVALS * steps.usual_gap)


def _warm_up(steps: Numbered, spans: Spans) -> Array:
    """An epoch's first step starts its loader's workers, so it is left out too. One span always remains."""
    step_s, batch = spans.step_s, steps.rows.batch[spans.last]
    is_warm_up: Array = steps.is_first[spans.last] & (_has_its_start(steps) | (spans.last > 0))
    rest_s = np.median(step_s[len(step_s) // 4 :][: 4 * _MOST_WARM_UP_LINES])
    for place in range(min(_MOST_WARM_UP_LINES, len(step_s) // 2)):
        if not is_warm_up[place] and step_s[place] < _WARM_UP_FACTOR * rest_s:
            break
        is_warm_up[place] = True
    if (np.diff(batch) >= 0).all():  # a batch that ramps up makes the steps longer by design
        is_warm_up |= batch < batch[-1]
    is_warm_up[-1] &= not is_warm_up.all()
    return is_warm_up


def _data_s(steps: Numbered, spans: Spans) -> Array | None:
    """The wait keeps its share of the step, whichever clock has timed that."""
    rows = steps.rows
    if not (np.isfinite(rows.data) & (rows.data <= 1.05 * rows.time)).mean() > 0.9:
        return None
    firsts = np.searchsorted(steps.number, steps.number[spans.last] - spans.count, "right")
    data_s, time_s = (np.append(0, np.nancumsum(column)) for column in (rows.data, rows.time))
    share = (data_s[spans.last + 1] - data_s[firsts]) / np.maximum(time_s[spans.last + 1] - time_s[firsts], 1e-9)
    waited_s: Array = np.minimum(share, 1) * spans.step_s
    return waited_s


def _midnight_s(line: Line) -> float | None:
    """Of the day on which that line was written. A time without a zone is taken to be local."""
    found = _DATE.search(line.stamp or line.text[:100])
    if not found:
        return None
    zone = (found[5] or "").replace("Z", "+00:00")
    try:
        return datetime.fromisoformat(f"{found[1]}-{found[2]}-{found[3]}T00:00:00{zone}").timestamp()
    except (ValueError, OverflowError):
        return None
