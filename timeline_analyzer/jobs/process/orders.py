"""The signals that reach the supervisor: from the wrapper, or from a scheduler that signals every process."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from typing import NamedTuple

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# A launcher hands these on to its ranks, and the job goes on.
PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU, signal.SIGURG)
PAUSING = (signal.SIGTSTP, signal.SIGCONT)

# Two of a kind within this time are one: `timeout` signals its child, and then its whole group.
_SAME_S = 0.3
# The supervisor waits this long to see whether it gets the wrapper's signal itself. Then the launcher has got it too.
_SETTLE_S = 0.1
# But `pkill` may have hit only us. So a signal to end is handed on all the same, if the job is still there.
_REMINDER_S = 10.0
# A job that is still running after this long has dealt with a signal in its own way.
_FORGOTTEN_S = 600.0
# After a signal, the filing of a job that has ended may go on for this long.
_FILING_GRACE_S = 5.0


class _Signal(NamedTuple):
    number: int
    at: float


class Orders:
    """Any thread may ask it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._lock = descriptor, threading.Lock()
        self._direct: list[_Signal] = []
        self._direct_seen = 0
        self._received: list[_Signal] = []
        self._pending: list[_Signal] = []
        self.wrapper_died = False
        for number in (*ENDING, *PASSED_ON):
            if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the job must ignore it too
                signal.signal(number, lambda number, _: self._direct.append(_Signal(number, time.monotonic())))

    def wait(self, seconds: float) -> None:
        is_readable = select.select([] if self.wrapper_died else [self._descriptor], [], [], seconds)[0]
        with self._lock:
            numbers = b""
            if is_readable and select.select([self._descriptor], [], [], 0)[0]:
                numbers = os.read(self._descriptor, 64)
                self.wrapper_died = not numbers
            direct = self._direct[self._direct_seen :]
            self._direct_seen += len(direct)
            for new in [*direct, *(_Signal(number, time.monotonic()) for number in numbers)]:
                if not (self._received and _is_same(new, self._received[-1])):
                    self._received.append(new)
                    self._pending.append(new)

    def to_hand_on(self) -> list[int]:
        """The signals that are due for the launcher. Each is given once."""
        now, due = time.monotonic(), []
        with self._lock:
            for pending in list(self._pending):
                has_it = any(_is_same(pending, direct) for direct in self._direct)
                if now - pending.at >= (_REMINDER_S if has_it and pending.number in ENDING else _SETTLE_S):
                    self._pending.remove(pending)
                    if not has_it or pending.number in ENDING:
                        due.append(pending.number)
        return due

    def forget_the_pending(self) -> None:
        """A launcher that has only just started would die of them."""
        self._pending.clear()

    def endings(self, since: float = 0) -> list[int]:
        """The recent signals that ask for the job's end."""
        since = max(since, time.monotonic() - _FORGOTTEN_S)
        return [number for number, at in self._received if number in ENDING and at > since]

    def cuts_filing_short(self, since: float) -> bool:
        self.wait(0)
        in_all = len(self.endings(since))
        return in_all > 1 or in_all > len(self.endings(max(since, time.monotonic() - _FILING_GRACE_S)))


def _is_same(one: _Signal, other: _Signal) -> bool:
    return one.number == other.number and abs(one.at - other.at) < _SAME_S
