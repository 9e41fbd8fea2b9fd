"""Reads a timeline while it grows. It holds only the latest steps, so its memory and its work stay bounded.

Each look folds those steps anew, together with what has come since. They begin exactly where a step ended.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...recording.columns import Array
from ...recording.steps import Steps
from .decoding.activities import SpanNames
from .decoding.events import BEGIN, HOLE, Decoded, Events, Hole
from .decoding.folding import Folder
from .decoding.pieces import LONGEST_RECORD_BYTES, Piece, last_boundary
from .decoding.reader import decode_fast
from .decoding.trace import Trace
from .inference.steps import Division, find_steps

# Gradients are told from other tensors by how often they come. With fewer steps than this, that is in doubt.
_STEPS_TO_BE_SURE = 10
# Unnamed calls within the first forward pass can look like steps. So those must go on for this long.
_UNNAMED_STEPS_US = 30_000_000
# About 100 MB of a timeline. Only the few steps that are needed to be sure may hold more, up to the second figure.
_MOST_EVENTS, _MOST_EVENTS_OF_FEW_STEPS = 1_500_000, 12_000_000
# Unnamed calls get a new tensor each. Beyond this many, only the tensors of the latest steps are remembered.
_LASTING_TENSORS = 100_000


@dataclass(frozen=True)
class Look:
    trace: Trace
    division: Division
    new_steps: Steps  # those that no earlier refresh had


class Follower:
    def __init__(self, kept_steps: int = _STEPS_TO_BE_SURE, kept_us: int = 0) -> None:
        """It holds the latest `kept_steps` steps, or the latest `kept_us` if that is more."""
        self._kept_steps, self._kept_us = max(kept_steps, _STEPS_TO_BE_SURE), kept_us
        self._text = b""
        self._events = Events.from_rows([])
        self._holes: list[Hole] = []
        self._span_names = SpanNames()
        self._tensor_ranks: Array = np.zeros(0, np.int32)
        self._first_number, self._last_end_us = 0, -1
        self.tensor_names: dict[int, str] = {}
        self.epoch_us: int | None = None
        self.latest_us: int | None = None  # of the last event

    def add(self, data: bytes) -> None:
        """The next bytes. They may end anywhere."""
        self._text += data
        if cut := last_boundary(self._text):
            self._take(decode_fast(Piece(self._text[:cut].lstrip(b"[,\n"), 0)))
            self._text = self._text[cut:]
        self._text = self._text[-LONGEST_RECORD_BYTES:]

    def look(self, is_last: bool = False) -> Look | None:
        """None if there is no event yet."""
        if self._text.endswith((b"}", b"}]", b"},", b"},\n")) and self._text.count(b"{") == self._text.count(b"}"):
            self._take(decode_fast(Piece(self._text.lstrip(b"[,\n"), 0, last=True)))
            self._text = b""
        if self.latest_us is None:
            return None
        trace = self._fold()
        division = find_steps(trace, self._first_number)
        steps = division.steps
        is_early = division.gradients.by_size and self._last_end_us < 0 and steps.length_us.sum() < _UNNAMED_STEPS_US
        is_sure = is_last or (len(steps) >= _STEPS_TO_BE_SURE and not is_early)
        new_steps = steps[(steps.end_us > self._last_end_us) & is_sure]
        if len(new_steps):
            self._last_end_us = int(new_steps.end_us[-1])
        self._forget(steps if is_sure else Steps.none())
        return Look(trace, division, new_steps)

    def _take(self, piece: Decoded) -> None:
        events = piece.events
        is_begin, is_hole = events.kind == BEGIN, events.kind == HOLE
        events.value[is_begin] = self._span_names.number(piece.span_names)[events.value[is_begin]]
        events.value[is_hole] += len(self._holes)
        if not is_hole.all():
            self.latest_us = int(events.ts_us[~is_hole][-1])
        self._events = Events.join([self._events, events])
        self._holes += piece.holes
        self.tensor_names.update(piece.tensor_names)
        self.epoch_us = piece.epoch_us or self.epoch_us

    def _fold(self) -> Trace:
        events, names = replace(self._events, value=self._events.value.copy()), self.tensor_names
        is_passing = events.tensor >= _LASTING_TENSORS
        if is_passing.any():  # later stages keep a slot for each tensor's number
            passing, index = np.unique(events.tensor[is_passing], return_inverse=True)
            events.tensor = events.tensor.copy()
            events.tensor[is_passing] = _LASTING_TENSORS + index
            lasting = {tensor: name for tensor, name in names.items() if tensor < _LASTING_TENSORS}
            self.tensor_names = lasting | {tensor: names.get(tensor, "") for tensor in passing.tolist()}
            names = lasting | {_LASTING_TENSORS + n: names.get(tensor, "") for n, tensor in enumerate(passing.tolist())}
        folder = Folder(keep_spans=False)
        folder.add(Decoded(events, self._span_names.names, names, self._holes, epoch_us=self.epoch_us))
        return self._with_known_ranks(folder.finish(len(events), cut_off=False))

    def _with_known_ranks(self, trace: Trace) -> Trace:
        """With the response cache on, only the job's first step shows how many ranks there are."""
        size = max(len(trace.tensor_ranks), len(self._tensor_ranks))
        ranks = np.maximum(*(np.pad(some, (0, size - len(some))) for some in (trace.tensor_ranks, self._tensor_ranks)))
        self._tensor_ranks = np.trim_zeros(ranks[:_LASTING_TENSORS], "b")
        return replace(trace, tensor_ranks=ranks, ranks=int(ranks.max(initial=0)) or None)

    def _forget(self, steps: Steps) -> None:
        ts_us = np.maximum.accumulate(self._events.ts_us)  # a hole has no time of its own
        first = 0
        if len(steps) > _STEPS_TO_BE_SURE:
            by_time = np.searchsorted(steps.end_us, steps.end_us[-1] - self._kept_us)
            by_size = np.searchsorted(steps.begin_us, ts_us[-min(_MOST_EVENTS, len(ts_us))])
            first = min(max(min(by_time, len(steps) - self._kept_steps), by_size), len(steps) - _STEPS_TO_BE_SURE)
        while first > 0 and not steps.measured[first]:  # the numbers around a gap are rough
            first -= 1
        start = max(len(ts_us) - _MOST_EVENTS_OF_FEW_STEPS, 0)
        if first > 0:
            self._first_number = int(steps.number[first])
            start = max(start, int(np.searchsorted(ts_us, steps.begin_us[first], "right")))
        self._events = self._events[start:]
        is_hole = self._events.kind == HOLE
        self._holes = [self._holes[index] for index in self._events.value[is_hole]]
        self._events.value[is_hole] = np.arange(len(self._holes))
