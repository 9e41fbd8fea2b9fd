"""Folds decoded pieces into a Trace, keeping columns of collectives and totals but no events."""

from __future__ import annotations

from dataclasses import fields

import numpy as np

from ....recording.columns import Array, GrowingTable, changes, stable_order
from ....recording.recording import OpenNegotiation
from .activities import NEGOTIATION, OPERATION, SpanNames
from .clock import Clock
from .collectives import Collectives, Fragments, first_members, fuse, operations_of
from .events import BEGIN, CYCLE, HOLE, Decoded, Events, Hole
from .losses import Losses
from .pairing import Paired, Placed, pair
from .ticks import late_ticks, ranks_seen
from .totals import CycleLengths, SpanTotals, spans_of
from .trace import Barriers, LateTicks, Members, Spans, Trace

_BARRIER_SPAN = "NEGOTIATE_BARRIER"


class Folder:
    def __init__(self, keep_spans: bool) -> None:
        self._keep_spans = keep_spans
        self._span_names = SpanNames()
        self._tensor_names: dict[int, str] = {}
        self._holes: list[Hole] = []
        self._clock = Clock()
        self._cut_off = False
        self._epoch_us: int | None = None
        self.timed_events = 0
        self.recognised = False  # some event is one that only Horovod writes
        self._start_over()

    def _start_over(self) -> None:
        self._losses = Losses()
        self._totals, self._cycles = SpanTotals(), CycleLengths()
        self._fragments, self._members, self._late, self._spans = (GrowingTable() for _ in range(4))
        self._barriers = GrowingTable()
        self._tensor_ranks: Array = np.zeros(0, np.int32)
        self._waiting: list[Placed] = []
        self._unfinished = 0
        self._place = self._era = self._fragment_count = 0
        self._begin_us: int | None = None
        self._end_us = 0

    def add(self, piece: Decoded) -> None:
        events = piece.events
        self._tensor_names.update(piece.tensor_names)
        self._cut_off |= piece.cut_off
        self._epoch_us = piece.epoch_us or self._epoch_us
        begins = np.flatnonzero(events.kind == BEGIN)
        numbers = self._span_names.number(piece.span_names)
        events.value[begins] = numbers[events.value[begins]]
        if piece.holes:
            events.value[events.kind == HOLE] += len(self._holes)
            self._holes += piece.holes
        self.timed_events += len(events) - len(piece.holes)
        if not self.recognised:
            self.recognised = bool(
                (self._span_names.purpose[numbers] <= OPERATION).any() | (events.kind == CYCLE).any()
            )
        self._take(events, final=False)
        # Waiting until the new events outnumber the carried ones keeps the work linear.
        if sum(map(len, self._waiting)) >= 2 * self._unfinished:
            self._fold(final=False)

    def _take(self, events: Events, final: bool) -> None:
        events, restarted = self._clock.advance(events, final)
        if restarted:
            self._start_over()
            self._losses.restarted = True
        is_hole, is_cycle = events.kind == HOLE, events.kind == CYCLE
        era = np.full(len(events), self._era, np.int32)
        if is_hole.any():
            rows = np.flatnonzero(is_hole)
            holes = [self._holes[index] for index in events.value[rows]]
            self._losses.add_holes(holes, events.ts_us[rows].tolist(), (self._place + rows).tolist())
            is_wide = np.zeros(len(events), bool)
            is_wide[rows] = [not hole.one_record for hole in holes]
            era += np.cumsum(is_wide, dtype=np.int32)
            self._era = int(era[-1])
        if not is_hole.all():
            self._end_us = int(events.ts_us[-1])
            if self._begin_us is None:
                self._begin_us = int(events.ts_us[np.argmin(is_hole)])
        placed = Placed(
            events.kind, events.ts_us, events.tensor, events.value, np.arange(len(events)) + self._place, era
        )
        self._place += len(events)
        self._cycles.add(events.ts_us[is_cycle])
        untied = is_hole | is_cycle
        self._waiting.append(placed[np.flatnonzero(~untied)] if untied.any() else placed)

    def _fold(self, final: bool) -> Paired:
        purpose = self._span_names.purpose
        paired = pair(Placed.join(self._waiting), purpose, final)
        self._waiting, self._unfinished = [paired.unfinished], len(paired.unfinished)
        spans = spans_of(paired)
        self._totals.add(spans, paired, purpose)
        if self._keep_spans:
            self._spans.extend(spans)
        self._losses.add_unpaired(paired)
        self._add_ranks(paired)
        self._add_collectives(paired, purpose)
        self._add_barriers(paired)
        return paired

    def _add_ranks(self, paired: Paired) -> None:
        tensors, ranks = ranks_seen(paired)
        missing = int(paired.events.tensor.max(initial=0)) + 1 - len(self._tensor_ranks)
        if missing > 0:
            self._tensor_ranks = np.pad(self._tensor_ranks, (0, missing + len(self._tensor_ranks)))
        np.maximum.at(self._tensor_ranks, tensors, ranks.astype(np.int32))

    def _add_barriers(self, paired: Paired) -> None:
        names = self._span_names.names
        if _BARRIER_SPAN in names:
            rows = paired.spans[paired.events.value[paired.spans] == names.index(_BARRIER_SPAN)]
            self._barriers.extend(Barriers(paired.events.ts_us[rows], paired.events.ts_us[rows + 1]))
            self._late.extend(late_ticks(paired, rows))

    def _add_collectives(self, paired: Paired, purpose: Array) -> None:
        operations = operations_of(paired, purpose)
        order = stable_order(operations.place)
        operations = operations[order]
        begins, ends = paired.operations[order], paired.operation_ends[order]
        first = first_members(operations)
        group = np.cumsum(first, dtype=np.int32) - 1
        has_ticks = np.zeros(len(paired.events), bool)
        has_ticks[paired.tick_negotiation] = True
        ticked = paired.negotiated[order] & has_ticks[np.maximum(begins - 2, 0)]
        self._members.extend(
            Members(
                tensor=paired.events.tensor[begins],
                collective=group + np.int32(self._fragment_count),
                bytes=operations.bytes.astype(np.float32),
                end_kind=paired.events.kind[ends],
                ticked=ticked,
            )
        )
        requested_us = operations.requested_us
        fragments = fuse(operations, first)
        if ticked.any():
            longest = np.flatnonzero(ticked & (requested_us == fragments.requested_us[group]))
            self._late.extend(late_ticks(paired, begins[longest[changes(group[longest])]] - 2))
        self._fragments.extend(fragments)
        self._fragment_count += len(fragments)

    def finish(self, bytes_read: int, cut_off: bool) -> Trace:
        self._take(Events.from_rows([]), final=True)
        last = self._fold(final=True)
        activities, phases = self._totals.finish(self._span_names.names)
        collectives, members = self._whole_collectives()
        begin_us = self._begin_us or 0
        record_bytes = (bytes_read - sum(hole.size for hole in self._holes)) / max(1, self.timed_events)
        return Trace(
            begin_us=begin_us,
            end_us=self._end_us,
            epoch_us=self._epoch_us,
            ranks=int(self._tensor_ranks.max(initial=0)) or None,
            tensor_names=self._tensor_names,
            span_names=self._span_names.names,
            activities=activities,
            phases=phases,
            collectives=collectives,
            members=members,
            late_ticks=self._late.finish(LateTicks),
            tensor_ranks=self._tensor_ranks,
            barriers=self._barriers.finish(Barriers),
            marked_cycle_us=self._cycles.typical_us(),
            open_spans=self._losses.open_spans,
            open_negotiations=self._open_negotiations(last),
            damage=self._losses.finish(self._clock.wrong_stamps_us, begin_us, record_bytes, collectives, members),
            gaps=self._losses.gaps,
            cut_off=self._cut_off or cut_off,
            spans=self._spans.finish(Spans) if self._keep_spans else None,
        )

    def _whole_collectives(self) -> tuple[Collectives, Members]:
        """Joins the collectives whose members ended in different batches."""
        fragments, members = self._fragments.finish(Fragments), self._members.finish(Members)
        if (fragments.place[1:] < fragments.place[:-1]).any():
            order = np.argsort(fragments.place, kind="stable")
            for column in fields(fragments):
                setattr(fragments, column.name, getattr(fragments, column.name)[order])
            members.collective = np.argsort(order, kind="stable").astype(np.int32)[members.collective]
            members = members[np.argsort(members.collective, kind="stable")]
        first = first_members(fragments)
        members.collective = (np.cumsum(first, dtype=np.int32) - 1)[members.collective]
        fragments = fuse(fragments, first)
        return Collectives(**{c.name: getattr(fragments, c.name) for c in fields(Collectives)}), members

    def _open_negotiations(self, last: Paired) -> list[OpenNegotiation]:
        events = last.events
        is_last = np.append(changes(events.tensor)[1:], True)
        rows = last.unended[is_last[last.unended] & (events.era[last.unended] == self._era)]
        rows = rows[self._span_names.purpose[events.value[rows]] == NEGOTIATION]
        starts, stops = np.searchsorted(last.tick_negotiation, [rows, rows + 1]).tolist()
        return [
            OpenNegotiation(
                self._tensor_names.get(int(events.tensor[row]), f"tensor {events.tensor[row]}"),
                int(events.ts_us[row]),
                frozenset(last.ticks.value[start:stop].tolist()),
            )
            for row, start, stop in zip(rows, starts, stops, strict=True)
        ]
