"""Keeps account of where a timeline is damaged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ....recording.columns import Array, Columns, GrowingTable
from ....recording.recording import Damage
from .collectives import Collectives
from .events import Gap, Hole
from .pairing import Paired
from .trace import Members


@dataclass
class _Unpaired(Columns):
    tensor: Array
    ts_us: Array
    is_end: Array


class Losses:
    def __init__(self) -> None:
        self._holes: list[tuple[Hole, int]] = []
        self._last_hole_place = -2
        self._unpaired = GrowingTable()
        self.gaps: list[tuple[int, Gap]] = []
        self.open_spans = 0
        self.restarted = False

    def add_holes(self, holes: list[Hole], times_us: list[int], places: list[int]) -> None:
        for hole, at_us, place in zip(holes, times_us, places, strict=True):
            if hole.gap:
                self.gaps.append((at_us, hole.gap))
                continue
            if place == self._last_hole_place + 1:  # one block, which a piece's boundary had split
                earlier, _ = self._holes.pop()
                hole = replace(earlier, size=hole.offset + hole.size - earlier.offset, one_record=False)
            self._holes.append((hole, at_us))
            self._last_hole_place = place

    def add_unpaired(self, paired: Paired) -> None:
        self.open_spans += len(paired.unended)
        rows = np.append(paired.unended, paired.stray_ends)
        is_end = np.arange(len(rows)) >= len(paired.unended)
        self._unpaired.extend(_Unpaired(paired.events.tensor[rows], paired.events.ts_us[rows], is_end))

    def finish(
        self, wrong_stamps_us: list[int], begin_us: int, record_bytes: float, collectives: Collectives, members: Members
    ) -> list[Damage]:
        damage = [Damage("wrong-time", at_us) for at_us in wrong_stamps_us]
        for hole, at_us in self._holes:
            records = 1 if hole.one_record else max(2, round(hole.size / record_bytes))
            damage.append(Damage("unreadable", max(at_us, begin_us), records, hole.offset))
        if self.restarted:
            damage.append(Damage("restart", begin_us))
        return sorted(damage + self._lost_halves(collectives, members), key=lambda place: (place.at_us, place.kind))

    def _lost_halves(self, collectives: Collectives, members: Members) -> list[Damage]:
        """A half counts as lost only between two operations of its tensor.

        Before the first, the recording started in mid-operation; after the last, it stopped so. Barriers and joins,
        whose ends Horovod writes with no begin, have no operations at all.
        """
        unpaired = self._unpaired.finish(_Unpaired)
        if not len(unpaired):
            return []
        gaps_us = [at_us for at_us, _ in self.gaps]

        def key(tensor: Array, ts_us: Array) -> Array:
            """After a gap, a tensor counts as a new one."""
            return tensor * np.int64(len(gaps_us) + 1) + np.searchsorted(gaps_us, ts_us)

        tensors, index = np.unique(key(unpaired.tensor, unpaired.ts_us), return_inverse=True)
        theirs = members[np.isin(members.tensor, unpaired.tensor)]
        keys = key(theirs.tensor, collectives.begin_us[theirs.collective])
        theirs, row = theirs[np.isin(keys, tensors)], np.searchsorted(tensors, keys[np.isin(keys, tensors)])
        first_us, last_us = np.full(len(tensors), np.iinfo(np.int64).max), np.full(len(tensors), -1)
        np.minimum.at(first_us, row, collectives.begin_us[theirs.collective])
        np.maximum.at(last_us, row, collectives.end_us[theirs.collective])
        inside = (unpaired.ts_us >= first_us[index]) & (unpaired.ts_us < last_us[index])
        return [
            Damage("lost-begin" if is_end else "lost-end", at_us)
            for at_us, is_end in zip(unpaired.ts_us[inside].tolist(), unpaired.is_end[inside].tolist(), strict=True)
        ]
