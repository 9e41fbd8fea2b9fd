"""What this host sends to each other host over TCP, and for how much of the time those bytes are under way.

TCP's own figures do not show that. Its delivery rate keeps a shaper's short bursts, and can be 100 times too high.
Its busy time also counts MPI's small messages, which always wait for a reply. So the connections are polled.
"""

from __future__ import annotations

import collections
import contextlib
import random
import socket
import time
from typing import Any

from .tcp import Connection, Rereader

# A connection counts while it carries this much between two samples.
_BULK_BYTES = 50_000
# A receiver may put off its answer to fewer segments than this.
_SEGMENTS_UNDER_WAY = 4
# A ring or a tree has only a few peers for each host. Of more, the first ones stand for all.
_MOST_PEERS, _MOST_POLLED = 16, 32
# With many connections, the polls come less often, so that they take only this share of a core.
_POLL_S, _CPU_SHARE = 0.05, 0.003
# The median of this many polls is their cost. A single one can be charged with an interrupt's time, or a hypervisor's.
_COSTS_HELD = 9


class Peers:
    def __init__(self) -> None:
        self.totals: dict[str, Any] = {}  # by the peer's address
        self._poll_s, self._next_poll = _POLL_S, 0.0
        self._polled: list[Connection] = []
        self._polls: Any = collections.Counter()  # since the last sample, those that found bytes under way to a peer
        self._count = 0
        self._reader = Rereader()
        self._costs_s: Any = collections.deque([0.0] * _COSTS_HELD, _COSTS_HELD)

    def poll_for(self, seconds: float) -> None:
        """Sleeps, and polls meanwhile. The intervals vary, so that they cannot keep in step with the job."""
        deadline = time.monotonic() + seconds
        while self._polled and self._next_poll < deadline:
            time.sleep(max(self._next_poll - time.monotonic(), 0))
            self._poll()
            self._next_poll = time.monotonic() + self._poll_s * random.uniform(0.5, 1.5)
        time.sleep(max(deadline - time.monotonic(), 0))

    def _poll(self) -> None:
        cpu_s = time.thread_time()
        with contextlib.suppress(OSError):
            now = self._reader.read(self._polled)
            self._polls.update({one.peer for one in now if one.segments_in_flight >= _SEGMENTS_UNDER_WAY})
            self._count += 1
        self._costs_s.append(time.thread_time() - cpu_s)
        self._poll_s = max(_POLL_S, sorted(self._costs_s)[_COSTS_HELD // 2] / _CPU_SHARE)

    def add(self, readings: list[tuple[Connection, Connection]], elapsed_s: float) -> None:
        """Each reading is a connection at the sample before, and now. Only the time in which it was polled counts."""
        polled = {one.key for one in self._polled}
        for before, now in readings:
            if now.key in polled and self._count:
                self.totals[socket.inet_ntoa(now.peer)].update(
                    sent=now.sent_bytes - before.sent_bytes,
                    segments=(now.segments - before.segments) % (1 << 32),
                    retransmits=now.retransmits - before.retransmits,
                    needless=now.needless - before.needless,
                )
        for peer, polls in self._polls.items():
            self.totals[socket.inet_ntoa(peer)].update(busy_polls=polls, busy_s=elapsed_s * polls / self._count)
        self._polls, self._count = collections.Counter(), 0
        self._polled = self._worth_polling(readings, polled)

    def _worth_polling(self, readings: list[tuple[Connection, Connection]], polled: set[Any]) -> list[Connection]:
        """A long step leaves its connections idle for some samples, so those that were polled stay."""
        chosen: list[Connection] = []
        for before, now in sorted(readings, key=lambda reading: reading[0].sent_bytes - reading[1].sent_bytes):
            peer = socket.inet_ntoa(now.peer)
            is_bulk = now.key in polled or now.sent_bytes - before.sent_bytes >= _BULK_BYTES
            if is_bulk and len(chosen) < _MOST_POLLED and (peer in self.totals or len(self.totals) < _MOST_PEERS):
                self.totals.setdefault(peer, collections.Counter())
                chosen.append(now)
        return chosen
