"""Tells which of a log's progress bars is that of the training, and what it counts.

tqdm calls everything `it`: steps, epochs, samples, the files of a data set and the bytes of a download.
So a bar needs evidence: its title, a loss that is printed while it runs, or a new run in each epoch.
Where the evidence does not decide, no bar is chosen.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..figures import FIGURE, figure_of
from .frames import MOST_STEPS_A_SECOND, Title
from .rows import Row, Rows
from .series import Series
from .work import has_a_loss, has_a_training_loss

Counted = Literal["steps", "epochs", "items"]

# Lightning prints this at its start. With a logger, its bar also shows `v_num`.
_LIGHTNINGS_START = "GPU available: "
WORDS_AROUND_BARS = ("loss", "Loss", "Running training", "train_runtime", _LIGHTNINGS_START)
# So many lines with one of them are evidence enough.
_MOST_LINES = 2000

_EPOCH = re.compile(r"(?i)(?<![a-z])epoch\W{0,4}(\d{1,9})")
_STEP = re.compile(r"(?i)(?<![a-z])(?:step|iter(?:ation)?|batch)\W{0,4}(\d+)|\[ *(\d+)/ *\d+(?!.*\[ *\d+/)")
_OF_THE_TRAINER = re.compile(r"\*\*\* Running training|\{'loss': .*'epoch': |train_runtime")
_TRAINERS_RUNTIME = re.compile(rf"'train_runtime': '?({FIGURE})")


@dataclass
class _Losses:
    """Those that were printed since a bar's latest frame."""

    is_of_training: bool = False
    epoch: float = math.nan
    steps: set[str] = field(default_factory=set)  # the first two that they name, each with its epoch


@dataclass(eq=False)
class Bar:
    series: Series
    title: Title
    first_place: int  # among the frames of all bars
    last_place: int = 0
    last: Row = field(default_factory=Row)
    losses: _Losses | None = None
    runs: int = 1
    has_ended: bool = False  # its latest run, on any rank. A bar that is then erased does not show its last steps
    has_a_loss_inside: bool = False  # it was printed between two frames of one run
    has_a_loss_between_runs: bool = False
    has_steps_between_runs: bool = False  # so the training goes on while this bar does not
    epochs: list[tuple[float, float]] = field(default_factory=list)  # the first and the last named, with the counter

    @property
    def is_running(self) -> bool:
        """A bar with no total does not show that."""
        return self.last.step < self.last.total and not self.has_ended


class Bars:
    def __init__(self) -> None:
        self._bars: dict[Series, Bar] = {}
        self._files_with_a_loss: set[str] = set()
        self._place, self._lines = 0, 0
        self._is_of_the_trainer = False  # Hugging Face's, whose bars have no title
        self._trainers_runtime_s: float | None = None
        self._is_of_lightning = False

    @property
    def wants_lines(self) -> bool:
        return bool(self._bars) and self._lines < _MOST_LINES

    def add_frame(self, series: Series, title: Title, frame: str, row: Row) -> None:
        self._place += 1
        if series not in self._bars:
            self._bars[series] = Bar(series, title, self._place)
        bar = self._bars[series]
        self._is_of_lightning |= "v_num" in frame
        losses, bar.losses = bar.losses, None
        starts_again = row.step <= bar.last.step / 2 and not row.clock > bar.last.clock / 2
        bar.runs += starts_again
        if losses and starts_again:
            bar.has_a_loss_between_runs = True
            bar.has_steps_between_runs |= len(losses.steps) > 1
        elif losses and row.step > bar.last.step:
            bar.has_a_loss_inside |= losses.is_of_training and not bar.has_ended
        elif losses:  # the frame was only drawn again, as below a printed line
            bar.losses = losses
        epoch = losses.epoch if losses and math.isnan(row.epoch) else row.epoch
        if not math.isnan(epoch):
            bar.epochs[1:] = [(epoch, row.step)]
        moved = row.step - bar.last.step if row.step > bar.last.step else 0
        is_at_its_end = row.step + min(2 * moved, row.total / 10) >= row.total
        bar.has_ended = is_at_its_end or (bar.has_ended and not starts_again)
        bar.last, bar.last_place = row, self._place

    def add_line(self, file: str, text: str) -> None:
        """For what is no frame."""
        if not any(word in text for word in WORDS_AROUND_BARS):
            return
        self._lines += bool(self._bars)
        self._is_of_lightning |= _LIGHTNINGS_START in text
        if _OF_THE_TRAINER.search(text):
            self._is_of_the_trainer = True
            if runtime := _TRAINERS_RUNTIME.search(text):
                self._trainers_runtime_s = figure_of(runtime[1])
        if self._lines < _MOST_LINES and has_a_loss(text):
            self._files_with_a_loss.add(file)
            self._add_loss(file, text)

    def _add_loss(self, file: str, text: str) -> None:
        bars = [bar for bar in self._bars.values() if bar.series.line.file == file]
        if not bars:
            return
        is_of_training, epoch, step = has_a_training_loss(text), _EPOCH.search(text), _STEP.search(text)
        for bar in bars:
            losses = bar.losses = bar.losses or _Losses()
            losses.is_of_training |= is_of_training
            losses.epoch = float(epoch[1]) if epoch else losses.epoch
            if is_of_training and (step or epoch) and len(losses.steps) < 2:
                losses.steps.add(f"{losses.epoch} {step and (step[1] or step[2])}")

    def of_the_training(self) -> tuple[Series, Counted] | None:
        bars = [bar for bar in self._bars.values() if not _is_too_fast(bar.series)]
        trainers = self._trainers_bar(bars)
        if trainers and self._trainers_runtime_s:
            return trainers.series, "steps"
        of_epochs = [bar for bar in bars if bar is not trainers and _counts_epochs(bar, bars)]
        others = [bar for bar in bars if bar not in of_epochs]
        evidence = {bar: (*self._evidence(bar, of_epochs), bar is trainers) for bar in others}
        most = max(map(sum, evidence.values()), default=0)
        if best := _longest([bar for bar in others if sum(evidence[bar]) == most > 0]):
            if any(evidence[bar] == evidence[best] and _may_be_the_training_before(bar, best) for bar in others):
                return None
            if self._is_of_lightning and best.title.words == "Epoch":
                return _as_of_lightning(best.series), "steps"
            return best.series, "items" if best is not trainers and best.series.may_count_samples else "steps"
        best = _longest([bar for bar in of_epochs if any(self._evidence(bar, []))])
        return (best.series, "epochs") if best else None

    def _evidence(self, bar: Bar, of_epochs: list[Bar]) -> tuple[bool, bool, bool]:
        """The signs of training: in its title, in a loss, and in its runs."""
        has_losses = bool(self._files_with_a_loss)
        # The order of bars and losses is lost where they go to two files, or where Python holds printed lines back.
        has_them_elsewhere = has_losses and bar.series.line.file not in self._files_with_a_loss
        is_with_a_loss = bar.series.has_a_loss or bar.has_a_loss_inside or (has_them_elsewhere and bar.is_running)
        is_run_in_each_epoch = (
            bar.has_a_loss_between_runs
            or (has_losses and bar.runs > 2 - has_them_elsewhere)
            or any(_runs_in_each_step(bar, outer) for outer in of_epochs)
        )
        return bar.title.names_training, is_with_a_loss, is_run_in_each_epoch and not bar.has_steps_between_runs

    def _trainers_bar(self, bars: list[Bar]) -> Bar | None:
        """It runs once, and lasts as long as the Trainer's last line says."""
        bars = [bar for bar in bars if self._is_of_the_trainer and bar.runs == 1 and not bar.title.words]
        if runtime_s := self._trainers_runtime_s:
            near = [bar for bar in bars if abs(bar.last.clock - runtime_s) <= 2 + runtime_s / 10]
            return min(near, key=lambda bar: abs(bar.last.clock - runtime_s), default=None)
        return _longest([bar for bar in bars if bar.is_running or bar.has_a_loss_inside])


def _as_of_lightning(series: Series) -> Series:
    """It gives tqdm smoothing=0."""
    is_of_tqdm = series.form.covers == "smoothed"
    return replace(series, form=replace(series.form, name="Lightning", covers="run")) if is_of_tqdm else series


def _longest(bars: list[Bar]) -> Bar | None:
    return max(bars, key=lambda bar: (len(bar.series) > 1, bar.series.extent), default=None)


def _is_too_fast(series: Series) -> bool:
    return bool((Rows.of(series.cells).rate > MOST_STEPS_A_SECOND).mean() > 1 / 2)


def _counts_epochs(bar: Bar, bars: list[Bar]) -> bool:
    if bar.runs > 1:
        return False
    epochs, ticks = np.subtract(bar.epochs[-1], bar.epochs[0]) if bar.epochs else (0, 0)
    keeps_pace = epochs > 0 and abs(epochs - ticks) <= max(1, ticks / 5)
    return bar.title.names_only_epochs or bool(keeps_pace) or any(_runs_in_each_step(inner, bar) for inner in bars)


def _runs_in_each_step(inner: Bar, outer: Bar) -> bool:
    is_inside = inner.first_place < outer.last_place and inner.last_place > outer.first_place
    if inner.runs < 2 or not is_inside or inner.series.line.file != outer.series.line.file:
        return False
    shown = np.unique(Rows.of(outer.series.cells).step)
    return 2 * inner.runs > len(shown) and (np.diff(shown) == 1).sum() >= (len(shown) - 1) / 2


def _may_be_the_training_before(bar: Bar, longest: Bar) -> bool:
    """Training usually comes before evaluation, and usually takes longer. Here the two rules disagree."""
    is_before = bar.series.line.file == longest.series.line.file and bar.first_place < longest.first_place
    takes_turns = bar.last_place > longest.first_place or max(bar.runs, longest.runs) == 1
    return is_before and takes_turns and not longest.title.names_training
