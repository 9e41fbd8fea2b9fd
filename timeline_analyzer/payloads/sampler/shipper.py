"""Sends the timeline and rank 0's step times to the wrapper while they grow, until the job has left this host.

Its one argument is its order, as JSON. `jobs/shipping/following.py` writes that.
"""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

from ..probe import emit, host_name
from .processes import JobProcesses
from .step_logs import StepLogs
from .tail import Puncher, Tail

_POLL_S, _HEARTBEAT_S = 0.25, 1.0
_NO_TIMELINE = {"stamp": None, "offset": 0, "text": "", "ending": None, "problem": None}


class _Timeline:
    def __init__(self, order: dict[str, Any]) -> None:
        self._tail = Tail(order["timeline"], order["stamp"], order["offset"])
        self._puncher = Puncher(order["timeline"], self._tail, order["limit_bytes"], order["is_copied"])
        if order["limit_bytes"]:
            self._puncher.start()

    def next_piece(self, is_last: bool) -> dict[str, Any]:
        tail = self._tail
        offset, data = tail.read(is_last)
        ending = tail.last_byte.decode("latin-1") if is_last and tail.offset >= tail.end else None
        piece = {"stamp": tail.stamp, "offset": offset, "text": data.decode("latin-1")}
        return {**piece, "ending": ending, "problem": self._puncher.problem}


def _has_timeline(order: dict[str, Any]) -> bool:
    path = order["timeline"]
    return bool(path) and os.path.isfile(path) and os.path.getmtime(path) >= order["not_before"]


def main() -> None:
    order = json.loads(sys.argv[1])
    if order["host"] not in (None, host_name()):
        return
    job, logs = JobProcesses(order["marker"], order["run"]), StepLogs(order["recorder"])
    timeline, spoke, count = None, 0.0, 0
    while True:
        is_last = order["is_last"] or not job.is_running()
        if timeline is None and _has_timeline(order):
            timeline = _Timeline(order)
        piece: dict[str, Any] = timeline.next_piece(is_last) if timeline else _NO_TIMELINE
        is_end = is_last and (timeline is None or piece["ending"] is not None)
        is_due = is_end or time.monotonic() - spoke >= _HEARTBEAT_S
        if is_due:
            logs.refresh()
        if piece["text"] or is_due:
            steps = {"steps": logs.read_on(order["step_bytes"]), "stepped_at": logs.stepped_at()}
            emit({"number": count, **piece, **steps}, pause_s=0)
            count += 1
        if is_due:
            spoke = time.monotonic()
        if is_end:
            return
        if not is_last and len(piece["text"]) < 1 << 16:
            time.sleep(_POLL_S)
