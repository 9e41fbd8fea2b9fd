"""Files that grow. Each feed gives the bytes that have come since it was last asked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..payloads.sampler.tail import Tail
from ..store.live import offset_of, part_paths

_BLOCK_BYTES = 4 << 20


class FileFeed:
    def __init__(self, path: str | os.PathLike[str], latest_bytes: int | None = None) -> None:
        """With `latest_bytes`, it skips what lies further from the end than that, also when the file is replaced."""
        self._path, self._latest_bytes = path, latest_bytes
        self._offset, self._inode, self._held = 0, 0, b""

    def blocks(self) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_ino != self._inode or status.st_size < self._offset:
                self._offset, self._inode, self._held = 0, status.st_ino, b""
            file.seek(max(self._offset, status.st_size - (self._latest_bytes or status.st_size)))
            while file.tell() < status.st_size and (block := file.read(_BLOCK_BYTES)):
                self._offset = file.tell()
                yield block

    def lines(self) -> Iterator[bytes]:
        for block in self.blocks():
            *lines, self._held = (self._held[-_BLOCK_BYTES:] + block).split(b"\n")
            yield from lines


class TimelineFeed:
    """Horovod's own file. An empty block says that it has begun anew."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._tail = Tail(os.fspath(path))

    def blocks(self) -> Iterator[bytes]:
        with contextlib.suppress(FileNotFoundError):
            offset, data = self._tail.read()
            end = self._tail.end
            while data:
                if not offset:
                    yield b""
                yield data
                offset, data = self._tail.read() if self._tail.offset < end else (0, b"")


class PartsFeed:
    """The parts in a run folder. A part that was dropped before it was read comes as the record of its gap."""

    def __init__(self, run: Path) -> None:
        self._run, self._part, self._read_bytes, self._inode = run, -1, 0, 0

    def blocks(self) -> Iterator[bytes]:
        for path in part_paths(self._run):
            if offset_of(path) > self._part:
                self._part, self._read_bytes, self._inode = offset_of(path), 0, 0
            if offset_of(path) == self._part:
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    inode, self._inode = self._inode, os.fstat(file.fileno()).st_ino
                    file.seek(self._read_bytes if inode == self._inode else 0)
                    while block := file.read(_BLOCK_BYTES):
                        self._read_bytes = file.tell()
                        yield block
