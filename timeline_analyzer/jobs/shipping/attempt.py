"""The copy of the timeline of one hvd.init(). It is held in parts, so that those of least worth can be dropped."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ...store.files import replace_content
from ...store.live import LIVE, part_path
from ...store.run import SUMMARY, TIMELINE

if TYPE_CHECKING:
    from .summariser import Summariser

# These shares of its room go to the timeline's start, and to its latest steps.
_START_SHARE, _LATEST_SHARE = 0.1, 0.33
# Horovod writes a tensor's name only once, in this form.
_NAME = re.compile(rb'\{"name": "process_name", "ph": "M", "pid": (\d+), "args": \{"name": ".*?"\}\}')
_TENSOR = re.compile(rb'"pid": (\d+)')
_RECORD_START = re.compile(rb'(?<=\},)(?=\{"ph")|(?<=\},\n)(?=\{")')


@dataclass
class _Chunk:
    """Records of the timeline, or the record of a gap in it."""

    offset: int
    size: int = 0
    dropped_bytes: int = 0  # above 0 for a gap
    lost_bytes: int = 0  # those of a gap that never arrived
    names: dict[bytes, bytes] = field(default_factory=dict)  # the records of a gap that name tensors


class Attempt:
    """Its methods raise OSError, and may then be called again."""

    def __init__(self, folder: Path, part_bytes: int) -> None:
        self._folder, self._part_bytes = folder, part_bytes
        self._parts: list[_Chunk] = []
        self._summariser: Summariser | None = None
        self._summarised_to = 0
        self._has_ended = False
        self.offset = self.lost_bytes = 0

    @property
    def size(self) -> int:
        return sum(part.size for part in self._parts)

    @property
    def summary(self) -> Path:
        return self._folder / SUMMARY

    @property
    def can_shrink(self) -> bool:
        return bool(self._droppable())

    def begins_with(self, data: bytes) -> bool:
        """As far as its first part goes."""
        start = self._read(self._parts[0])[: len(data)] if self._parts else b""
        return data.startswith(start)

    def append(self, data: bytes) -> bool:
        """Returns whether that began a new part."""
        if not self._parts:
            self._parts.append(_Chunk(0))
        elif self._parts[-1].size >= self._part_bytes and (start := _RECORD_START.search(data)):
            self._write(data[: start.start()])
            self._parts.append(_Chunk(self.offset))
            self._write(data[start.start() :])
            return True
        self._write(data)
        return False

    def skip_to(self, offset: int, data: bytes) -> tuple[int, bytes]:
        """The bytes before `offset` never arrived. A gap takes their place, and that of the two records they cut."""
        start = _RECORD_START.search(data)
        if not start or not self._parts:
            return offset, b""
        offset += start.start()
        self._cut_last_part(_last_record_start(self._read(self._parts[-1])))
        gap = _Chunk(self.offset, dropped_bytes=offset - self.offset, lost_bytes=offset - self.offset)
        self._write_gap(gap, offset)
        self._parts = [part for part in self._parts if part.size] + [gap, _Chunk(offset)]
        self.lost_bytes += gap.lost_bytes
        self.offset = offset
        self._write(b"")
        return offset, data[start.start() :]

    def end(self, ending: bytes) -> None:
        """`ending` is the last byte of Horovod's file, which the shipper holds back."""
        if not self._has_ended:
            self._write(ending)
            self._has_ended = True

    def end_early(self) -> None:
        """Horovod has emptied its file. So the copy is closed after its last whole record."""
        if self._has_ended:
            return
        content = self._read(self._parts[-1])
        cut = _last_record_start(content)
        is_whole = content.count(b"{", cut) == content.count(b"}", cut)
        kept = (content if is_whole else content[:cut]).rstrip(b",\n")
        self._cut_last_part(len(kept))
        self.end(b"]")

    def move_to(self, folder: Path) -> None:
        (folder / LIVE).mkdir(parents=True, exist_ok=True)
        moves = [(self._path(part), part_path(folder, part.offset)) for part in self._parts]
        for source, target in [*moves, (self.summary, folder / SUMMARY)]:
            with contextlib.suppress(FileNotFoundError):  # there is no summary, or an earlier call has moved it
                source.replace(target)
        self._folder = folder

    def summarise(self) -> Summariser:
        """Writes a row for each step of the parts that are complete."""
        from .summariser import Summariser  # only now, since it needs NumPy

        self._summariser = self._summariser or Summariser()
        for part in self._parts if self._has_ended else self._parts[:-1]:
            if part.offset >= self._summarised_to:
                self._summarised_to = part.offset + 1
                self._summariser.read(part.offset, self._read(part), is_last=part is self._parts[-1])
        self._summariser.write_rows(self.summary)
        return self._summariser

    def shrink(self, room_bytes: float) -> None:
        """Drops the part that is worth least. `room_bytes` is this attempt's share of the limit."""
        summariser = self.summarise()

        def worth(part: _Chunk) -> tuple[bool, float]:
            is_start = part.offset < _START_SHARE * room_bytes
            is_latest = self.offset - part.offset < _LATEST_SHARE * room_bytes
            return is_start or is_latest, summariser.worth(part.offset)

        self._drop(min(self._droppable(), key=worth))

    def keep_only_the_summary(self) -> None:
        self.summarise()
        for part in self._parts:
            self._path(part).unlink(missing_ok=True)
        self._parts, self._summariser = [], None
        with contextlib.suppress(OSError):
            (self._folder / LIVE).rmdir()

    def join(self) -> None:
        """Makes one timeline of the parts. Each goes once it is copied, so this needs hardly any more room."""
        if any(part.dropped_bytes for part in self._parts):
            self.summarise()
        else:
            self.summary.unlink(missing_ok=True)
        first = self._parts[0]
        while len(self._parts) > 1:
            self._copy_onto(first, self._parts[1])
            self._path(self._parts.pop(1)).unlink()
        self._path(first).replace(self._folder / TIMELINE)
        with contextlib.suppress(OSError):  # it holds other files too
            (self._folder / LIVE).rmdir()

    def _copy_onto(self, first: _Chunk, part: _Chunk) -> None:
        """After a failure, the parts are as they were."""
        try:
            with self._path(first).open("ab") as whole, self._path(part).open("rb") as source:
                shutil.copyfileobj(source, whole, 1 << 20)
                whole.flush()
                os.fsync(whole.fileno())  # a file server may report a full disk only now
        except OSError:
            os.truncate(self._path(first), first.size)
            raise
        first.size += part.size

    def _path(self, part: _Chunk) -> Path:
        return part_path(self._folder, part.offset)

    def _read(self, part: _Chunk) -> bytes:
        return self._path(part).read_bytes()[: part.size] if part.size else b""

    def _write(self, data: bytes) -> None:
        part = self._parts[-1]
        with self._path(part).open("ab") as file:
            file.truncate(part.size)  # a full disk can have left some of an earlier write
            file.write(data)
        part.size += len(data)
        self.offset += len(data)

    def _cut_last_part(self, size: int) -> None:
        last = self._parts[-1]
        last.size, self.offset = size, last.offset + size
        self._write(b"")

    def _droppable(self) -> list[_Chunk]:
        return [part for part in self._parts[1:-2] if not part.dropped_bytes]

    def _drop(self, part: _Chunk) -> None:
        """It becomes one gap with the gaps beside it."""
        place = self._parts.index(part)
        start = place - bool(self._parts[place - 1].dropped_bytes)
        stop = place + 1 + bool(self._parts[place + 1].dropped_bytes)
        joined, following = self._parts[start:stop], self._parts[stop]
        names = {found[1]: found[0] for found in _NAME.finditer(self._read(part))}
        names.update(entry for neighbour in joined for entry in neighbour.names.items())
        if names:
            later = self._read(following) + self._read(self._parts[-2])
            names = {tensor: names[tensor] for tensor in sorted(names.keys() & set(_TENSOR.findall(later)))}
        gap = _Chunk(
            joined[0].offset,
            dropped_bytes=following.offset - joined[0].offset,
            lost_bytes=sum(neighbour.lost_bytes for neighbour in joined),
            names=names,
        )
        self._write_gap(gap, following.offset)
        self._parts[start:stop] = [gap]
        for gone in joined[1:]:
            self._path(gone).unlink()

    def _write_gap(self, gap: _Chunk, following_offset: int) -> None:
        from ...readers.horovod.decoding.events import Gap

        step, end_us = self._summariser.a_step_after(following_offset) if self._summariser else (0, 0)
        figures = Gap(gap.dropped_bytes, step, end_us, gap.lost_bytes)
        record = {"name": Gap.NAME, "ph": "M", "pid": 0, "args": asdict(figures)}
        content = b"".join(text + b",\n" for text in (json.dumps(record).encode(), *gap.names.values()))
        replace_content(self._path(gap), content)
        gap.size = len(content)


def _last_record_start(content: bytes) -> int:
    return max((found.start() for found in _RECORD_START.finditer(content)), default=0)
