"""Collects the lines on which a trainer prints its steps, and chooses the ones that are of its training."""

from __future__ import annotations

import math
import re
from functools import cache, lru_cache

from ...errors.rules import plain_start
from ...facts import LogFacts
from ...line import Line
from ...parser import Parser
from ...steps.formats import Format, known_formats
from ...steps.series import Series

# Of a file with more such lines than this, only evenly spread blocks are read. All files together get the second count.
_MOST_LINES, _MOST_LINES_IN_ALL = 1 << 15, 1 << 17
# How many such lines a file has is estimated after this many.
_TELLING_LINES = 4000
# Of a log that still grows, a format's latest lines are held, up to this many.
_MOST_LATEST_LINES = 4000
_MOST_SERIES, _MOST_GUESSED_FORMATS, _MOST_CANDIDATES = 256, 8, 4
# Unknown formats are looked for in this many lines. After those, every so many blocks get a few more.
_FIRST_GUESSES, _FURTHER_GUESSES, _GUESS_EVERY = 2000, 30, 16
# That ends once a format has had this many lines.
_SETTLED_LINES = 50

_TITLE = re.compile(r"\s*(.*?):? *\d+%")
_TRAINING_TITLE = re.compile(r"(?i)train|epoch|step|iter|tun(?:e|ing)|loss")
_OTHER_WORK = re.compile(
    r"(?i)eval|valid|\bval\b|test|sanity|predict|infer|load|shard|fetch|tokeni|\bmap\b|filter|generat|pack|split|cach"
    r"|extract|process|convert|sampling|warm"
)
# A line of an unknown format holds one of these.
_WORDS_OF_A_STEP = ("step", "Step", "STEP", "iter", "Iter", "batch", "Batch", "update", "Update", "loss", "Loss")
# A bar with no title is that of training only in a log that has one of these.
_SIGNS_OF_TRAINING = ("loss", "Loss", "Running training", "train_runtime")


class StepsParser(Parser):
    def __init__(self, facts: LogFacts, is_growing: bool = False) -> None:
        super().__init__(facts)
        self._is_growing = is_growing
        self._formats = list(known_formats())
        self._series: dict[tuple[Format, str, str, float], Series] = {}
        self._batches: dict[Format, float] = {}
        self._guesses_left, self._lines_in_all = _FIRST_GUESSES, 0
        self._shows_training = self._is_settled = False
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
        self.words = _words_of(frozenset(self._formats), self._guesses_left > 0) if is_read else ()

    def _choose_the_stride(self, blocks_in_all: int | None) -> None:
        if self._stride == 1 and blocks_in_all and self._lines > _TELLING_LINES:
            self._stride = math.ceil(self._lines * blocks_in_all / self._block / _MOST_LINES)
        if self._lines > _MOST_LINES + 2 * _TELLING_LINES:  # the file's size is not known, as with a pipe
            self._stride, self._lines = 2 * self._stride, _MOST_LINES

    def read(self, line: Line) -> None:
        text = line.text
        if self._followed and line.stream and line.stream != self._followed and self._formats[0].words[0] in text:
            self._lines += 1  # another rank prints the same steps
            return
        if self._guesses_left > 0:
            self._read_around_the_steps(text)
        for form in self._formats:
            if any(word in text for word in form.words) and self._add(form, line):
                return
        if self._guesses_left > 0 and "%|" not in text:
            self._guess(line)

    def _read_around_the_steps(self, text: str) -> None:
        self._shows_training = self._shows_training or any(sign in text for sign in _SIGNS_OF_TRAINING)
        if any(heading in text for heading in _headings()):
            self._batches |= {form: batch for form in self._formats if (batch := form.batch_in(text))}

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
        title = _title_of(line.text) if form.is_bar else ""
        key = (form, line.file, title, row.total if form.is_bar and math.isfinite(row.total) else 0)
        series = self._series.get(key)
        if series is None:
            if len(self._series) >= _MOST_SERIES or _OTHER_WORK.search(title):
                return True
            series = self._series[key] = Series(form, line.shortened(), line.stream)
        if line.stream in ("", series.stream) or not series.stream:
            series.cells.extend((*row[:-1], self._piece))
        if len(series) == _SETTLED_LINES and not form.is_bar:
            self._guesses_left, self._is_settled, self._followed = 0, True, series.stream
            self._formats.sort(key=lambda other: other is not form)
        if self._is_growing and len(series) > _MOST_LATEST_LINES:
            series.drop_the_older_half()
        return True

    def end_file(self) -> None:
        self._start_file()

    def finish(self) -> None:
        candidates = [series for key, series in self._series.items() if self._is_training(series, key[2])]
        candidates.sort(key=_merit, reverse=True)
        for series in candidates[:_MOST_CANDIDATES]:
            steps, throughput = series.read(self._batches.get(series.form))
            self.facts.steps = self.facts.steps or steps
            self.facts.throughput = self.facts.throughput or throughput

    def _is_training(self, series: Series, title: str) -> bool:
        if not series.form.is_bar:
            return True
        has_a_loss = "loss" in series.line.text.rpartition("[")[2]
        return bool(_TRAINING_TITLE.search(title)) or has_a_loss or (not title and self._shows_training)


@cache
def _headings() -> tuple[str, ...]:
    return tuple(dict.fromkeys(plain_start(form.heading) for form in known_formats() if form.heading))


@lru_cache(maxsize=16)
def _words_of(formats: frozenset[Format], is_guessing: bool) -> tuple[str, ...]:
    words = {word for form in formats for word in form.words}
    return tuple(sorted(words.union(_headings(), _WORDS_OF_A_STEP, _SIGNS_OF_TRAINING) if is_guessing else words))


def _title_of(text: str) -> str:
    """Without its numbers."""
    found = _TITLE.match(text)
    return re.sub(r"[\d\W]+", " ", found[1][-60:]).strip() if found else text.partition(" ")[0]


def _merit(series: Series) -> tuple[bool, bool, float]:
    """A trainer's own line says more than a bar. Of several bars, that of training takes longest."""
    form = series.form
    return len(series) > 1, not form.is_guessed and not form.is_bar, series.extent
