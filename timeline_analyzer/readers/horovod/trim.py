"""Cuts a stretch of time out of a timeline, as a valid trace in which every span is closed."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

from ...core.errors import InputError
from ...core.units import counted
from ...streams import Progress, Source
from ..reader import PathLike
from .decoding.activities import OPERATION, purpose_of
from .decoding.events import BEGIN, CYCLE, END, HOLE, TICK
from .decoding.reader import decoded_pieces, read_trace
from .decoding.records import whole_records
from .decoding.trace import Trace
from .inference.steps import find_steps

Record = dict[str, Any]


def trimmed(path: PathLike, first: int, stop: int | None, progress: Progress | None) -> tuple[int, Iterator[str]]:
    """It reads the file twice."""
    trace = read_trace(path, progress=progress)
    steps = find_steps(trace).steps
    chosen = steps[(steps.number >= first) & (steps.number < (stop or sys.maxsize))]
    if trace.gaps and len(steps) and first <= steps.number[-1] and not chosen.measured.any():
        raise InputError(f"these steps were dropped from {path}. `hvd-timeline analyze` lists those that it has")
    if not len(chosen):
        count = int(steps.number[-1]) + 1 if len(steps) else 0
        raise InputError(f"{path} holds {counted(count, 'step')}, numbered from 0: there is no step {first}")
    return len(chosen), _text(Source(path, progress), trace, int(chosen.begin_us[0]), int(chosen.end_us[-1]))


def _text(source: Source, trace: Trace, after_us: int, until_us: int) -> Iterator[str]:
    """In Horovod's own spelling, one record to a line."""
    separator = "[\n"
    for record in _balanced(_records(source, after_us, until_us), trace, until_us):
        yield separator + json.dumps(record)
        separator = ",\n"
    yield "\n]\n"


def _records(source: Source, after_us: int, until_us: int) -> Iterator[Record]:
    for piece, decoded in decoded_pieces(source):
        events = decoded.events[decoded.events.kind != HOLE]
        inside = (events.ts_us >= after_us) & (events.ts_us <= until_us)
        if not inside.any():
            continue
        # The columns keep sizes but not shapes, which the few pieces that matter are parsed again for.
        shapes = {
            (record.get("pid"), record.get("ts")): record["args"]
            for record, _, _ in whole_records(piece.data)
            if record.get("ph") == "E"
            and record.get("args")
            and type(record.get("pid")) is type(record.get("ts")) is int
        }
        events = events[inside]
        for kind, ts, pid, value in zip(
            *(c.tolist() for c in (events.kind, events.ts_us, events.tensor, events.value)), strict=True
        ):
            if kind == BEGIN:
                yield {"ph": "B", "name": decoded.span_names[value], "ts": ts, "pid": pid}
            elif kind == TICK:
                yield {"ph": "X", "name": str(value), "ts": ts, "pid": pid, "dur": 0}
            elif kind == CYCLE:
                yield {"ph": "i", "name": "CYCLE_START", "ts": ts, "s": "g"}
            else:
                yield {"ph": "E", "ts": ts, "pid": pid} | (
                    {"args": shapes[pid, ts]} if kind > END and (pid, ts) in shapes else {}
                )


def _balanced(records: Iterator[Record], trace: Trace, until_us: int) -> Iterator[Record]:
    """Drops what began before the stretch, and closes what is open at its end."""
    depth: dict[int, int] = {}
    for record in records:
        pid, phase = record.get("pid", 0), record["ph"]
        if phase == "B" and purpose_of(record["name"]) <= OPERATION:
            if pid not in depth:
                yield {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": trace.tensor_name(pid)}}
                yield {"name": "process_sort_index", "ph": "M", "pid": pid, "args": {"sort_index": pid}}
            yield from [{"ph": "E", "ts": record["ts"], "pid": pid}] * depth.get(pid, 0)  # their ends were lost
            depth[pid] = 1
        elif phase != "i":
            if not depth.get(pid):
                continue
            depth[pid] += {"B": 1, "E": -1}.get(phase, 0)
        yield record
    for pid, count in depth.items():
        yield from [{"ph": "E", "ts": until_us, "pid": pid}] * count
