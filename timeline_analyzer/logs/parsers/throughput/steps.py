"""Collects the lines on which a trainer prints its steps, and gives the facts those of its training."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from functools import cache, lru_cache

from ....core.context import Counts
from ...errors.rules import plain_start
from ...facts import LogFacts
from ...line import Line
from ...parser import Parser
from ...steps.bars import WORDS_AROUND_BARS, Bars
from ...steps.choice import in_order_of_trust
from ...steps.formats import Format, known_formats
from ...steps.frames import split_frames, title_of
from ...steps.series import Series
from ...steps.work import has_a_training_loss

# Of a file with more such lines than this, only evenly spread blocks are read. All files together get the second count.
_MOST_LINES, _MOST_LINES_IN_ALL = 1 << 15, 1 << 17
# How many such lines a file has is estimated after this many.
_TELLING_LINES = 4000
# Of a log that still grows, a format's latest lines are held, up to this many.
_MOST_LATEST_LINES = 4000
_MOST_SERIES, _MOST_GUESSED_FORMATS, _MOST_CANDIDATES = 256, 8, 4
# Unknown formats are looked for in this many lines. After those, every so many blocks get a few more.
_FIRST_GUESSES, _FURTHER_GUESSES, _GUESS_EVERY = 2000, 30, 16
# That ends once a format of training has had this many lines.
_SETTLED_LINES = 50

# A line of an unknown format holds one of these.
_WORDS_OF_A_STEP = ("step", "Step", "STEP", "iter", "Iter", "batch", "Batch", "update", "Update", "loss", "Loss")


class StepsParser(Parser):
    def __init__(self, facts: LogFacts, is_growing: bool = False) -> None:
        super().__init__(facts)
        self._is_growing = is_growing
        self._formats = list(known_formats())
        self._series: dict[tuple[Format, str, str, float], Series] = {}
        self._batches: dict[Format, float] = {}
        self._guesses_left, self._lines_in_all = _FIRST_GUESSES, 0
        self._bars, self._is_settled = Bars(), False
        self._start_file()

    def _start_file(self) -> None:
        self._block, self._stride, self._piece, self._lines = -1, 1, 0, 0
        self._followed = ""  # the stream of the rank whose lines count, once their format is settled

    def begin_block(self, blocks_in_all: int | None) -> None:
        self._block += 1
        if not self._is_growing:
            self._choose_the_stride(blocks_in_all)
        if self._block % _GUESS_EVERY == 0 and not self._is_settled:
            self._guesses_left = max(self._guesses_left, _FURTHER_GUESSES)
        is_full = self._lines_in_all > _MOST_LINES_IN_ALL and not self._is_growing
        is_read = self._block % self._stride == 0 and not is_full
        self._piece += is_read and self._stride > 1
        words = _words_of(frozenset(self._formats), self._guesses_left > 0, self._bars.wants_lines)
        self.words = words if is_read else ()

    def _choose_the_stride(self, blocks_in_all: int | None) -> None:
        if self._stride == 1 and blocks_in_all and self._lines > _TELLING_LINES:
            self._stride = math.ceil(self._lines * blocks_in_all / self._block / _MOST_LINES)
        if self._lines > _MOST_LINES + 2 * _TELLING_LINES:  # the file's size is not known, as with a pipe
            self._stride, self._lines = 2 * self._stride, _MOST_LINES

    def read(self, line: Line) -> None:
        text = line.text
        if self._followed and line.stream and line.stream != self._followed and self._formats[0].words[0] in text:
            self._lines += 1  # another rank prints the same steps
        elif len(parts := split_frames(text)) > 1:
            for part in parts:
                self._read_part(line.with_text(part))
        else:
            self._read_part(line)

    def _read_part(self, line: Line) -> None:
        text = line.text
        if self._guesses_left > 0 and _headings_pattern().search(text):
            self._batches |= {form: batch for form in self._formats if (batch := form.batch_in(text))}
        form = self._add_to_its_format(line)
        if (form and form.is_bar) or "%|" in text:
            return
        if self._bars.wants_lines or not self._is_settled:
            self._bars.add_line(line.file, text)
        if not form and self._guesses_left > 0:
            self._guess(line)

    def _add_to_its_format(self, line: Line) -> Format | None:
        """Plain loops are faster than `any` here."""
        text = line.text
        for form in self._formats:
            for word in form.words:
                if word in text:
                    if self._add(form, line):
                        return form
                    break
        return None

    def _guess(self, line: Line) -> None:
        from ...steps.general import guess_format  # its patterns are slow to compile

        self._guesses_left -= 1
        has_room = sum(form.is_guessed for form in self._formats) < _MOST_GUESSED_FORMATS
        form = guess_format(line.text, line.stamp) if has_room else None
        if form and self._add(form, line):
            self._formats.append(form)

    def _add(self, form: Format, line: Line) -> bool:
        row = form.row_of(line.text, line.stamp)
        if row is None:
            return False
        self._lines, self._lines_in_all = self._lines + 1, self._lines_in_all + 1
        title = title_of(line.text) if form.is_bar else None
        key = (form, line.file, title.words if title else "", row.total if title and math.isfinite(row.total) else 0)
        series = self._series.get(key)
        if series is None:
            if len(self._series) >= _MOST_SERIES or (title and title.names_other_work):
                return True
            series = self._series[key] = Series(form, line.shortened(), line.stream)
        if line.stream in ("", series.stream) or not series.stream:
            series.cells.extend((*row[:-1], self._piece))
            series.last_line = line.number
            if not series.has_a_loss and (title or form.is_guessed) and "oss" in line.text:
                series.has_a_loss = has_a_training_loss(line.text)
            if title:
                self._bars.add_frame(series, title, line.text, row)
        if len(series) == _SETTLED_LINES and not form.is_bar:
            self._followed = series.stream
            self._formats.sort(key=lambda other: other is not form)
            if series.is_of_training:
                self._guesses_left, self._is_settled = 0, True
        if self._is_growing and len(series) > _MOST_LATEST_LINES:
            series.drop_the_older_half()
        return True

    def end_file(self) -> None:
        self._start_file()

    def finish(self) -> None:
        candidates = in_order_of_trust(self._series.values(), self._bars.of_the_training())
        for series, counted in candidates[:_MOST_CANDIDATES]:
            steps, throughput = series.read(self._batches.get(series.form))
            if counted != "steps":
                counts: Counts = "job" if counted == "epochs" else "unknown"
                steps, throughput = None, throughput and replace(throughput, unit=f"{counted}/s", counts=counts)
            self.facts.steps = self.facts.steps or steps
            self.facts.throughput = self.facts.throughput or throughput


@cache
def _headings() -> tuple[str, ...]:
    return tuple(dict.fromkeys(plain_start(form.heading) for form in known_formats() if form.heading))


@cache
def _headings_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, _headings())))


@lru_cache(maxsize=16)
def _words_of(formats: frozenset[Format], is_guessing: bool, reads_around_bars: bool) -> tuple[str, ...]:
    words = {word for form in formats for word in form.words}
    if is_guessing:
        words.update(_headings(), _WORDS_OF_A_STEP)
    return tuple(sorted(words.union(WORDS_AROUND_BARS) if is_guessing or reads_around_bars else words))
