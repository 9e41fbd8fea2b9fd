"""Where one rank's steps begin and end, on its CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array, Columns
from .spans import Span, Spans

# A script may call prof.step() once an epoch. Its marks are passed over if they hold this many updates each.
_MANY_UPDATES = 4
# No step has more updates than this, as a GAN's has two.
_LONGEST_PERIOD = 8


@dataclass
class Marks(Columns):
    number: Array
    begin_us: Array
    end_us: Array

    @classmethod
    def between(cls, times_us: Sequence[int], numbers: Sequence[int] = ()) -> Marks:
        edges_us = np.array(times_us, np.int64)
        number = np.array(numbers, np.int64) if numbers else np.arange(len(edges_us))
        return cls(number[:-1], edges_us[:-1], edges_us[1:])

    def joined(self, is_last: Array) -> Marks:
        """Each step that is not the last of its kind becomes part of the next."""
        last = np.flatnonzero(is_last)
        first = np.append(0, last[:-1] + 1)[: len(last)]
        return Marks(self.number[last], self.begin_us[first], self.end_us[last])

    def holding(self, times_us: Array) -> Array:
        """For each time, the index of its step, or -1."""
        if not len(self):
            return np.full(len(times_us), -1)
        index = np.searchsorted(self.begin_us, times_us, "right") - 1
        return np.where(times_us < self.end_us[-1], index, -1)


def numbered_marks(spans: Spans) -> Marks | None:
    """The recorder's marks, or those of prof.step(). Their numbers are the same on all ranks."""
    if own := spans.named["own-mark"]:
        return Marks.between([span.begin_us for span in own], [_number(span) for span in own])
    if marks := list({_number(span): span for span in spans.named["mark"]}.values()):
        marks.sort(key=lambda span: span.begin_us)
        return Marks(*np.array([(_number(span), span.begin_us, span.end_us) for span in marks], np.int64).T)
    return None


def marks_of_updates(spans: Spans) -> Marks:
    """From the trace's first operator to each end of one optimizer's step. Without one, from forward to forward."""
    names = Counter(span.name for span in spans.named["optimizer"])
    if not names:
        return Marks.between([span.begin_us for span in spans.named["forward"]])
    rarest = min(names, key=lambda name: (names[name] < 2, names[name]))
    ends_us = sorted(span.end_us for span in spans.named["optimizer"] if span.name == rarest)
    first_us = min((round(min(numbers[::2])) for numbers in spans.operators.values()), default=ends_us[0])
    return Marks.between([min(first_us, ends_us[0]), *ends_us])


def find_steps(spans: Spans, called_us: Array, size: Array, is_gradient: Array) -> tuple[Marks, bool]:
    """The training steps, and whether their numbers are the same on all ranks.

    The arrays are those of the rank's collectives. A mark with no update, such as that of a pass under no_sync(),
    belongs to the step after it. Where the trace shows no update, the gradients stand for it.
    """
    telling = is_gradient if is_gradient.any() else np.ones(len(called_us), bool)
    updates = _joined_until(marks_of_updates(spans), called_us[telling])
    updates = updates.joined(_ends_a_period(updates, called_us[telling], size[telling]))
    numbered = numbered_marks(spans)
    if numbered is None:
        return updates, False
    if spans.named["optimizer"] and not spans.named["own-mark"]:
        numbered = _joined_until(numbered, np.array([span.begin_us for span in spans.named["optimizer"]], np.int64))
    numbered = _joined_until(numbered, called_us if spans.named["optimizer"] else called_us[telling])
    if not spans.named["own-mark"] and len(updates) >= _MANY_UPDATES * max(len(numbered), 1):
        return updates, False
    return numbered, True


def _number(span: Span) -> int:
    return int(span.name.rpartition("#")[2])


def _joined_until(marks: Marks, times_us: Array) -> Marks:
    """Each step that holds none of these times becomes part of the next."""
    if not len(times_us):
        return marks
    return marks.joined(np.isin(np.arange(len(marks)), marks.holding(times_us)))


def _ends_a_period(updates: Marks, called_us: Array, size: Array) -> Array:
    """Updates that send 5, 9, 5, 9, 5, 9 MB are three steps of two updates each."""
    holder = updates.holding(called_us)
    sent = np.bincount(holder[holder >= 0], size[holder >= 0], len(updates))
    whole = sent[1:]  # the trace may have begun inside the first
    periods = range(1, min(_LONGEST_PERIOD, len(whole) // 2) + 1)
    period = next((length for length in periods if (whole[length:] == whole[:-length]).all()), 1)
    # All ranks must cut at the same update, so a step ends with the one that sends most.
    last = int(np.argmax(whole[:period])) + 1 if len(whole) else 0
    ends: Array = np.arange(len(updates)) % period == last % period
    return ends
