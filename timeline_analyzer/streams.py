"""Reads a user's file in blocks of UTF-8, whether it is plain, gzipped, UTF-16 or standard input."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from .model import InputError

# Called with the bytes read so far and the file's size, where that is known.
Progress = Callable[[int, int | None], None]

_LARGEST_WHOLE_BYTES = 4 << 20
_OTHER_ARCHIVES = {b"PK\x03\x04": "zip", b"BZh9": "bzip2", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


class _Counted(io.RawIOBase):
    """A stream with its first bytes put back, which pipes cannot do themselves."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = head, rest
        self.count = 0

    def read(self, size: int = -1, /) -> bytes:
        head, self._head = self._head[:size], self._head[size:]
        data = head + self._rest.read(size - len(head))
        self.count += len(data)
        return data


class Source:
    """One file, or standard input for `-`."""

    def __init__(self, path: str | os.PathLike[str], progress: Progress | None = None) -> None:
        self._path = os.fspath(path)
        self._progress = progress
        self.name = "standard input" if self._path == "-" else self._path
        self.broken_archive = False  # the gzip stream ended early or was corrupt; what came before was read

    def blocks(self, size: int) -> Iterator[bytes]:
        """The text without a byte-order mark, in blocks of about `size` bytes."""
        blocks = self._stored_blocks(size)
        first = b""
        while len(first) < len(codecs.BOM_UTF8) and (block := next(blocks, b"")):
            first += block
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            decoder = codecs.getincrementaldecoder("utf-16")("replace")
            yield decoder.decode(first).encode()
            yield from (decoder.decode(block).encode() for block in blocks)
        else:
            yield first.removeprefix(codecs.BOM_UTF8)
            yield from blocks

    def whole(self) -> bytes | None:
        """All of a file that people write by hand, or None if it is too large to be one."""
        content = b""
        for block in self.blocks(1 << 16):
            content += block
            if len(content) > _LARGEST_WHOLE_BYTES:
                return None
        return content

    def _stored_blocks(self, size: int) -> Iterator[bytes]:
        try:
            with ExitStack() as stack:
                file = sys.stdin.buffer if self._path == "-" else stack.enter_context(open(self._path, "rb"))
                head = file.read(4)
                if head in _OTHER_ARCHIVES:
                    raise InputError(f"{self.name} is a {_OTHER_ARCHIVES[head]} archive: unpack it first, or use gzip")
                total = self._size()
                raw = _Counted(head, file)
                for block in self._gunzip(raw, size) if head[:2] == b"\x1f\x8b" else iter(lambda: raw.read(size), b""):
                    if self._progress:
                        self._progress(raw.count, total)
                    yield block
        except FileNotFoundError as error:
            raise InputError(f"{self.name}: no such file; check the path") from error
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from error

    def _size(self) -> int | None:
        status = None if self._path == "-" else os.stat(self._path)
        return status.st_size if status and stat.S_ISREG(status.st_mode) else None

    def _gunzip(self, raw: Any, size: int) -> Iterator[bytes]:
        block = bytearray()
        try:
            with gzip.GzipFile(fileobj=raw) as archive:
                while part := archive.read1(size):  # read() would drop what it held when the stream breaks
                    block += part
                    if len(block) >= size:
                        yield bytes(block)
                        block.clear()
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.broken_archive = True
        if block:
            yield bytes(block)
