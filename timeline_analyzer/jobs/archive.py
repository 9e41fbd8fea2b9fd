"""The copy of a growing timeline in the run folder. Once it is full, it drops the parts that are worth least."""

from __future__ import annotations

import json
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..store.live import part_path, replace_content
from ..store.run import SAMPLES, SUMMARY, TIMELINE

if TYPE_CHECKING:
    from .summariser import Summariser

# The limit holds this many parts.
_PARTS = 40
# These shares of the limit go to the timeline's start, and to its latest steps.
_START_SHARE, _LATEST_SHARE = 0.1, 0.33
# Until the copy has this share of the limit, nothing is spent on finding its steps.
_SUMMARY_FROM_SHARE = 0.5
# Horovod writes a tensor's name only once, in this form.
_NAME = re.compile(rb'\{"name": "process_name", "ph": "M", "pid": (\d+), "args": \{"name": ".*?"\}\}')
_TENSOR = re.compile(rb'"pid": (\d+)')
_RECORD_START = re.compile(rb'(?<=\},)(?=\{"ph")|(?<=\},\n)(?=\{")')


@dataclass
class _Part:
    """Records of the timeline, or the record of a gap in it."""

    offset: int
    size: int = 0
    dropped_bytes: int = 0  # above 0 for a gap
    names: dict[bytes, bytes] = field(default_factory=dict)  # the records of a gap that name tensors


class Archive:
    """Its methods raise OSError. After one, `add` may be called again from `offset`."""

    def __init__(self, run: Path, limit_bytes: int | None) -> None:
        self._run, self._limit_bytes = run, limit_bytes
        self._part_bytes = (limit_bytes or 10**10) // _PARTS
        self._parts: list[_Part] = []
        self._summariser: Summariser | None = None
        self._summarised_to = 0
        self.stamp = self.offset = self.lost_bytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._parts

    def add(self, stamp: int, offset: int, data: bytes) -> None:
        """`offset` and `stamp` are as the courier gives them."""
        if not data:
            return
        if stamp != self.stamp or (offset == 0 < self.offset):
            self._clear()
            self.stamp = stamp
        if offset > self.offset:
            offset, data = self._skip_to(offset, data)
        data = data[self.offset - offset :] if offset <= self.offset else b""
        for start in range(0, len(data), self._part_bytes // 4):
            self._append(data[start : start + self._part_bytes // 4])

    def finish(self, ending: bytes) -> None:
        """Joins the parts into the run's timeline. Each goes once it is copied, so this needs hardly any more room."""
        self._write(ending)
        if any(part.dropped_bytes for part in self._parts):
            self._summarise(self._parts, is_last=True)
        else:
            (self._run / SUMMARY).unlink(missing_ok=True)
        first, *others = (self._path(part) for part in self._parts)
        with first.open("ab") as whole:
            for path in others:
                with path.open("rb") as part:
                    shutil.copyfileobj(part, whole, 1 << 20)
                whole.flush()
                path.unlink()
        first.replace(self._run / TIMELINE)

    def _path(self, part: _Part) -> Path:
        return part_path(self._run, part.offset)

    def _clear(self) -> None:
        """Another hvd.init() has emptied the timeline."""
        for path in [*map(self._path, self._parts), self._run / SUMMARY]:
            path.unlink(missing_ok=True)
        self._parts, self._summariser, self._summarised_to, self.offset, self.lost_bytes = [], None, 0, 0, 0

    def _append(self, data: bytes) -> None:
        if not self._parts:
            self._parts.append(_Part(0))
        elif self._parts[-1].size >= self._part_bytes and (start := _RECORD_START.search(data)):
            self._write(data[: start.start()])
            self._parts.append(_Part(self.offset))
            self._write(data[start.start() :])
            self._make_room()
            return
        self._write(data)

    def _write(self, data: bytes) -> None:
        part = self._parts[-1]
        with self._path(part).open("ab") as file:
            file.truncate(part.size)  # a full disk can have left some of an earlier write
            file.write(data)
        part.size += len(data)
        self.offset += len(data)

    def _skip_to(self, offset: int, data: bytes) -> tuple[int, bytes]:
        """The bytes before `offset` never arrived. A gap takes their place, and that of the two records they cut."""
        start = _RECORD_START.search(data)
        if not start or not self._parts:
            return offset, b""
        last, offset = self._parts[-1], offset + start.start()
        cut = max((found.start() for found in _RECORD_START.finditer(self._path(last).read_bytes())), default=0)
        last.size, self.offset = cut, last.offset + cut
        self._write(b"")
        gap = _Part(self.offset, dropped_bytes=offset - self.offset)
        self._write_gap(gap, offset)
        self._parts = [part for part in self._parts if part.size] + [gap, _Part(offset)]
        self.lost_bytes += gap.dropped_bytes
        self.offset = offset
        self._write(b"")
        return offset, data[start.start() :]

    def _make_room(self) -> None:
        """It leaves room for the part that has just begun."""
        if not self._limit_bytes or self.offset < _SUMMARY_FROM_SHARE * self._limit_bytes:
            return
        summariser = self._summarise(self._parts[:-1])
        others = sum(path.stat().st_size for path in (self._run / SUMMARY, self._run / SAMPLES) if path.exists())
        room_bytes = max(self._limit_bytes - others - 2 * self._part_bytes, self._limit_bytes / 4)
        while sum(part.size for part in self._parts) > room_bytes:
            droppable = [part for part in self._parts[1:-2] if not part.dropped_bytes]
            if not droppable:
                return
            self._drop(min(droppable, key=lambda part: (self._is_reserved(part), summariser.worth(part.offset))))

    def _is_reserved(self, part: _Part) -> bool:
        assert self._limit_bytes
        is_start = part.offset < _START_SHARE * self._limit_bytes
        return is_start or self.offset - part.offset < _LATEST_SHARE * self._limit_bytes

    def _summarise(self, parts: list[_Part], is_last: bool = False) -> Summariser:
        from .summariser import Summariser  # only now, since it needs NumPy

        self._summariser = self._summariser or Summariser(self._run / SUMMARY)
        for part in parts:
            if part.offset >= self._summarised_to:
                self._summarised_to = part.offset + 1
                self._summariser.read(part.offset, self._path(part).read_bytes(), is_last and part is parts[-1])
        return self._summariser

    def _drop(self, part: _Part) -> None:
        """It becomes one gap with the gaps beside it."""
        place = self._parts.index(part)
        start = place - bool(self._parts[place - 1].dropped_bytes)
        stop = place + 1 + bool(self._parts[place + 1].dropped_bytes)
        joined, following = self._parts[start:stop], self._parts[stop]
        names = {found[1]: found[0] for found in _NAME.finditer(self._path(part).read_bytes())}
        names.update(entry for neighbour in joined for entry in neighbour.names.items())
        if names:
            later = self._path(following).read_bytes() + self._path(self._parts[-2]).read_bytes()
            names = {tensor: names[tensor] for tensor in sorted(names.keys() & set(_TENSOR.findall(later)))}
        gap = _Part(joined[0].offset, dropped_bytes=following.offset - joined[0].offset, names=names)
        self._write_gap(gap, following.offset)
        self._parts[start:stop] = [gap]
        for gone in joined[1:]:
            self._path(gone).unlink()

    def _write_gap(self, gap: _Part, following_offset: int) -> None:
        from ..timeline.horovod.events import Gap

        step, end_us = self._summariser.a_step_after(following_offset) if self._summariser else (0, 0)
        record = {"name": Gap.NAME, "ph": "M", "pid": 0, "args": asdict(Gap(gap.dropped_bytes, step, end_us))}
        content = b"".join(text + b",\n" for text in (json.dumps(record).encode(), *gap.names.values()))
        replace_content(self._path(gap), content)
        gap.size = len(content)
