"""Regroups the operations of single tensors into the fused collectives that really ran."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from ....recording.columns import Array, Columns
from .activities import NCCL, QUEUE, SET_UP, WAIT
from .pairing import Paired


@dataclass
class Collectives(Columns):
    """In the order in which they began."""

    begin_us: Array
    end_us: Array
    operation: Array
    tensors: Array
    bytes: Array  # of rank 0's output
    requested_us: Array  # the first member's negotiation began
    last_requested_us: Array  # the last member's did
    negotiated_us: Array  # every rank held every member
    data_ready_us: Array  # rank 0's device had computed every member
    stream_free_us: Array  # the work ahead of it on the GPU stream was done
    transfer_end_us: Array
    transfer_us: Array
    host_stage_us: Array  # of the transfer, the part that MPI, Gloo or oneCCL carried
    library: Array  # of the stage that crosses hosts
    queued: Array  # ran on a GPU stream

    @property
    def blocked_until_us(self) -> Array:
        """Horovod's loop runs a CPU collective, and a hierarchical one, itself; others it hands to the stream."""
        return np.where(self.queued & (self.host_stage_us == 0), self.data_ready_us, self.end_us)


@dataclass
class Fragments(Collectives):
    """Single operations or runs of them, with the places in the file that decide what fuses with what."""

    place: Array
    activity_begin_place: Array
    activity_end_place: Array


def operations_of(paired: Paired, purpose: Array) -> Fragments:
    """One row for each of `paired.operations`."""
    events, begins, ends = paired.events, paired.operations, paired.operation_ends
    ts, count = events.ts_us, len(begins)
    marks = np.zeros(len(events) + 1, np.int32)
    marks[begins] = np.arange(1, count + 1)
    marks[ends] = -np.arange(1, count + 1)
    owners = np.cumsum(marks, dtype=np.int32)[paired.spans] - 1
    spans, owners = paired.spans[owners >= 0], owners[owners >= 0]
    purposes = purpose[events.value[spans]]

    def last_end(chosen: Array) -> Array:
        result = ts[begins]
        result[owners[chosen]] = ts[spans[chosen] + 1]
        return result

    def length(chosen: Array) -> Array:
        rows = spans[chosen]
        return np.bincount(owners[chosen], ts[rows + 1] - ts[rows], count).astype(np.float32)

    transfers, host_stages = np.flatnonzero(purposes >= NCCL), np.flatnonzero(purposes > NCCL)
    library, queued = np.zeros(count, np.uint8), np.zeros(count, bool)
    library[owners[transfers]] = NCCL
    library[owners[host_stages]] = purposes[host_stages]
    queues = np.flatnonzero(purposes == QUEUE)
    queued[owners[queues]] = True
    return Fragments(
        begin_us=ts[begins],
        end_us=ts[ends],
        operation=events.value[begins].astype(np.uint8),
        tensors=np.ones(count, np.int32),
        bytes=events.value[ends],
        requested_us=ts[begins - 2 * paired.negotiated],
        last_requested_us=ts[begins - 2 * paired.negotiated],
        negotiated_us=ts[begins - paired.negotiated],
        data_ready_us=last_end(np.flatnonzero((purposes == WAIT) | (purposes == SET_UP))),
        stream_free_us=last_end(queues),
        transfer_end_us=last_end(transfers),
        transfer_us=length(transfers),
        host_stage_us=length(host_stages),
        library=library,
        queued=queued,
        place=events.place[begins],
        activity_begin_place=events.place[begins + 1],
        activity_end_place=events.place[np.minimum(begins + 2, ends)],
    )


def first_members(rows: Fragments) -> Array:
    """True where a collective starts, for rows in the file's order.

    Horovod begins all members before the first activity of any, and begins that activity for all before it ends it
    for any. The second test separates collectives that nothing else does (MXNet up to Horovod 0.22).
    """
    first = np.ones(len(rows), bool)
    first[1:] = (
        (rows.place[1:] > rows.activity_begin_place[:-1])
        | (rows.activity_begin_place[1:] > rows.activity_end_place[:-1]) & (rows.library[1:] > 0)
        | (rows.operation[1:] != rows.operation[:-1])
    )
    return first


_COMBINE = {
    "tensors": np.add,
    "bytes": np.add,
    "requested_us": np.minimum,
    "last_requested_us": np.maximum,
    "end_us": np.maximum,
    "negotiated_us": np.maximum,
    "data_ready_us": np.maximum,
    "library": np.maximum,
    "queued": np.logical_or,
}


def fuse(rows: Fragments, first: Array) -> Fragments:
    """One row for each run of members. Changes `rows` in place, a column at a time, to spare memory."""
    starts = np.flatnonzero(first)
    if len(starts) < len(first):
        for name in (column.name for column in fields(rows)):
            values = getattr(rows, name)
            setattr(
                rows,
                name,
                _COMBINE[name].reduceat(values, starts, dtype=values.dtype) if name in _COMBINE else values[starts],
            )
    return rows
