"""Pairs begins with ends, one batch of events at a time.

A tensor's events follow a fixed grammar: a negotiation, then an operation that holds activities one deep.
Pairing by that grammar rather than by a stack means that a lost record spoils only its own span.

Sorted by tensor, the events of one allreduce read:

    B NEGOTIATE_ALLREDUCE, E, B ALLREDUCE, B MPI_ALLREDUCE, E, E with a size

A negotiation or an activity is closed by the very next event. The end that is left over closes the operation.
If the first E of the last two is lost, MPI_ALLREDUCE stays open, and the end with a size still closes ALLREDUCE.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....core.errors import InputError
from ....recording.collective_kinds import BROADCAST
from ....recording.columns import Array, Columns, changes, stable_order
from .activities import NEGOTIATION, OPERATION
from .events import BEGIN, END, TICK
from .records import DEEPEST_NESTING

# Far more than the unfinished spans and ticks of any job; bounds the memory that a foreign file can take.
_MOST_UNFINISHED_EVENTS = 4_000_000

# Beside the kinds of end, which keep their numbers: the three kinds of begin, and "no further event".
_NEGOTIATE, _OPERATE, _ACT, _NOTHING = range(4)


@dataclass
class Placed(Columns):
    """Events of tensors, with their place in the file."""

    kind: Array
    ts_us: Array
    tensor: Array
    value: Array
    place: Array
    era: Array  # how many holes lie before it that no span may cross


@dataclass
class Paired:
    """A batch's finished work. All but the last two fields index `events`, which is sorted by tensor."""

    events: Placed
    spans: Array  # begins of negotiations and activities; each ends at the next event
    operations: Array
    operation_ends: Array
    negotiated: Array  # for each operation, whether its negotiation is the two events before it
    unended: Array
    stray_ends: Array
    tick_negotiation: Array
    ticks: Placed
    unfinished: Placed  # to go in front of the next batch


def pair(batch: Placed, purpose: Array, final: bool) -> Paired:
    everything = batch[stable_order(batch.tensor)]
    is_tick = everything.kind == TICK
    tick_rows = np.flatnonzero(is_tick)
    events = everything[np.flatnonzero(~is_tick)] if len(tick_rows) else everything
    ticks = everything[tick_rows]
    count = len(events)

    is_begin = events.kind == BEGIN
    role = np.where(is_begin, np.minimum(purpose, _ACT).take(events.value, mode="clip"), events.kind)
    assert (NEGOTIATION, OPERATION) == (_NEGOTIATE, _OPERATE)
    first = changes(events.tensor) | changes(events.era)
    following = np.full(count, _NOTHING, np.uint8)
    following[:-1] = np.where(first[1:], _NOTHING, role[1:])
    closes = is_begin & (role != _OPERATE) & (following == END)
    free_end = ~is_begin
    free_end[1:] &= ~closes[:-1]

    # A section runs from a negotiation's or an operation's begin to the next. An end with no size closes an
    # operation only if nothing of it follows; otherwise it belongs to an activity whose begin was lost.
    is_top = first | (role <= _OPERATE)
    sections = np.flatnonzero(is_top)
    section_of = np.cumsum(is_top, dtype=np.int32) - 1
    ends = np.flatnonzero(free_end & ((role > END) | (following <= _OPERATE) | (following == _NOTHING)))
    begins = sections[section_of[ends]]
    chosen = (role[begins] == _OPERATE) & changes(begins)
    if not final:
        chosen &= (role[ends] > END) | (following[ends] != _NOTHING) | (events.value[begins] == BROADCAST)
    begins, ends = begins[chosen], ends[chosen]
    closed = closes.copy()
    closed[begins] = True
    free_end[ends] = False

    def has_negotiation(rows: Array) -> Array:
        before = np.maximum(rows - 2, 0)
        found: Array = (role[rows] == _OPERATE) & ~first[rows] & (role[before] == _NEGOTIATE) & closes[before]
        return found

    done = np.ones(count, bool)
    if not final and count:
        last = np.flatnonzero((following == _NOTHING) & (events.era == batch.era[-1]))
        top = sections[section_of[last]]
        under_way = (role[top] == _NEGOTIATE) | (role[top] == _OPERATE) & ~closed[top]
        start = np.where(under_way, top - 2 * has_negotiation(top), last + (role[last] != _ACT))
        done[_ranges(start, last + 1)] = False

    owner = tick_rows - np.arange(len(tick_rows)) - 1
    owned = np.flatnonzero(owner >= 0)
    row = owner[owned]
    owned = owned[
        (role[row] == _NEGOTIATE) & (events.tensor[row] == ticks.tensor[owned]) & (events.era[row] == ticks.era[owned])
    ]
    tick_done = done[owner[owned]]
    unfinished = Placed.join([events[np.flatnonzero(~done)], ticks[owned[~tick_done]]])
    _check_limits(np.flatnonzero((role == _ACT) & (following == _ACT)), len(unfinished))
    return Paired(
        events=events,
        spans=np.flatnonzero(closes & done),
        operations=begins,
        operation_ends=ends,
        negotiated=has_negotiation(begins),
        unended=np.flatnonzero(is_begin & ~closed & done),
        stray_ends=np.flatnonzero(free_end & done),
        tick_negotiation=owner[owned[tick_done]],
        ticks=ticks[owned[tick_done]],
        unfinished=unfinished[np.argsort(unfinished.place)],
    )


def _ranges(starts: Array, stops: Array) -> Array:
    lengths = stops - starts
    rows: Array = np.repeat(stops - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return rows


def _check_limits(nested: Array, unfinished: int) -> None:
    if (nested[DEEPEST_NESTING:] - nested[:-DEEPEST_NESTING] == DEEPEST_NESTING).any():
        raise InputError(
            f"spans are nested deeper than the limit of {DEEPEST_NESTING}, where Horovod nests two deep: "
            "give the file that HOROVOD_TIMELINE names"
        )
    if unfinished > _MOST_UNFINISHED_EVENTS:
        raise InputError(
            f"more than {_MOST_UNFINISHED_EVENTS:,} events belong to operations that never end: "
            "give the file that HOROVOD_TIMELINE names"
        )
