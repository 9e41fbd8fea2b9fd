"""Makes timestamps rise through the file, as every later stage assumes."""

from __future__ import annotations

import numpy as np

from .events import HOLE, Events

# Threads of Horovod before 0.14 stamp events microseconds out of order. More than this is damage or a restart.
_JITTER_US = 50_000


class Clock:
    def __init__(self) -> None:
        self._held = Events.from_rows([])
        self._now_us: int | None = None
        self.wrong_stamps_us: list[int] = []  # when each event with an impossible stamp was dropped

    def advance(self, events: Events, final: bool) -> tuple[Events, bool]:
        """The events that can be passed on, and whether the clock restarted, which voids all before them.

        Take stamps in seconds. In 1, 900, 2, 3 the 900 is wrong, as the next stamp fits the one before it.
        In 900, 1, 901 the 1 is wrong. In 900, 901, 1, 2 the clock has restarted.
        """
        events = Events.join([self._held, events])
        timed = np.flatnonzero(events.kind != HOLE)
        ts = events.ts_us[timed]
        before = np.append(ts[:1] if self._now_us is None else self._now_us, ts[:-1])[: len(ts)]
        keep, restarted = np.ones(len(events), bool), False
        # Judging a stamp takes the two after it.
        judged = len(ts) if final else max(0, len(ts) - 2)
        stop = timed[judged] if judged < len(ts) else len(events)
        for index in np.flatnonzero(ts < before - _JITTER_US).tolist():
            if index > judged:
                break
            earlier = before[index - 1] if index else before[0]
            if not keep[timed[index - 1]] and index and ts[index] >= earlier - _JITTER_US:
                continue
            if index and ts[index] >= earlier - _JITTER_US:
                wrong = index - 1  # the one before is too large
            elif index == judged:
                break
            elif index + 1 >= len(ts) or ts[index + 1] >= before[index] - _JITTER_US:
                wrong = index  # this one is too small
            else:
                keep[: timed[index]], restarted, self._now_us = False, True, None
                self.wrong_stamps_us.clear()
                continue
            keep[timed[wrong]] = False
            self.wrong_stamps_us.append(int(before[wrong]))
        self._held = events[stop:]
        passed = events[:stop] if keep.all() else events[np.flatnonzero(keep[:stop])]
        if len(passed):
            passed.ts_us[0] = max(passed.ts_us[0], self._now_us or 0)
            np.maximum.accumulate(passed.ts_us, out=passed.ts_us)  # also gives each hole the time before it
            self._now_us = int(passed.ts_us[-1])
        return passed, restarted
