"""Sends the timeline to the wrapper while it grows, until the job has no process left on this host.

Its one argument is its order, as JSON. `jobs/collector.py` writes that.
"""

from __future__ import annotations

import json
import sys
import time

from ..probe import emit, host_name
from .processes import JobProcesses
from .tail import Puncher, Tail

_POLL_S, _HEARTBEAT_S = 0.25, 1.0


def main() -> None:
    order = json.loads(sys.argv[1])
    if order["host"] not in (None, host_name()):
        return
    job, tail = JobProcesses(order["marker"], order["run"]), Tail(order["timeline"], order["stamp"], order["offset"])
    puncher = Puncher(order["timeline"], tail, order["limit_bytes"], order["is_copied"])
    if order["limit_bytes"]:
        puncher.start()
    spoke, count = 0.0, 0
    while True:
        is_last = order["is_last"] or not job.is_running()
        offset, data = tail.read(is_last)
        is_end = is_last and tail.offset >= tail.end
        if data or is_end or time.monotonic() - spoke >= _HEARTBEAT_S:
            piece = {"number": count, "stamp": tail.stamp, "offset": offset, "text": data.decode("latin-1")}
            ending = tail.last_byte.decode("latin-1") if is_end else None
            emit({"kind": "timeline", **piece, "ending": ending, "problem": puncher.problem}, pause_s=0)
            spoke, count = time.monotonic(), count + 1
        if is_end:
            return
        if not is_last and len(data) < 1 << 16:
            time.sleep(_POLL_S)
